"""ResNet-18 in PyTorch, straight from its state dict: the reference for examples/resnet18.py."""

from torch.nn import functional


def torch_resnet(weights, x):
    def layer(x, conv, norm, stride):
        kernel = weights[f"{conv}.weight"]
        statistics = (weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(functional.conv2d(x, kernel, None, stride, kernel.shape[2] // 2), *statistics)

    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage in range(1, 5):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            stride = 2 if stage > 1 and block.endswith("0") else 1
            shortcut = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
            x = layer(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
            x = (layer(x, f"{block}.conv2", f"{block}.bn2", 1) + shortcut).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])
