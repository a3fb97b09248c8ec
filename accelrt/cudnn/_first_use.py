"""What cuda.warm_up does with cuDNN."""

from contextlib import suppress

from accelrt import cuda, cudnn
from accelrt.cuda._warm_up import ones
from accelrt.errors import Unsupported


def run(stream: cuda.Stream) -> None:
    x, weight, out = (ones(shape, "float32", stream) for shape in ((1, 8, 8, 8), (8, 8, 3, 3), (1, 8, 6, 6)))
    with cudnn.Dnn(stream) as dnn, suppress(Unsupported), dnn.conv2d(x.shape, weight, activation="relu") as conv:
        conv.run(x, out)
