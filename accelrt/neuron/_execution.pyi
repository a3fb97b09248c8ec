from concurrent.futures import Future

from accelrt.neuron._call import Call

def submit(call: Call) -> Future[None]: ...
