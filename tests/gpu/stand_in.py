"""A stand-in for a CUDA device, on a CPU.

It marks the storages that would be on the GPU, raises where CUDA would, and counts the copies and
the waits. It cannot show how CUDA rounds, or how fast it is.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda:0"), torch.device("cpu")
_WAITS = {"item", "tolist", "nonzero", "equal", "__bool__", "__int__", "__float__", "__index__"}
# These look at a tensor of any device, or hand on the work.
_ANY_DEVICE = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to", "backward", "dim"}
_ANY_DEVICE |= {"view_as", "expand_as", "reshape_as", "size", "untyped_storage"}
_RNNS = {"lstm", "gru", "rnn_tanh", "rnn_relu"}


def is_on_gpu(value):
    return isinstance(value, Tensor) and "on_gpu" in vars(value.untyped_storage())


def _marked(result):
    for each in tree_leaves(result):
        if isinstance(each, Tensor):
            each.untyped_storage().on_gpu = True
    return result


def _names_a_gpu(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class StandIn(TorchFunctionMode):
    def __init__(self, free_bytes):
        super().__init__()
        self.counts, self.free_bytes = Counter(), free_bytes

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("to", "cuda", "cpu", "type_as"):
            return self._moved(name, args, kwargs)
        if name == "backward":
            self.counts["backward passes"] += 1
        if name == "_cudnn_rnn_flatten_weight":  # it only moves the weights together
            return None
        if name in _ANY_DEVICE:
            return func(*args, **kwargs)
        if name == "grad":
            self.counts["backward passes"] += 1
            gradients = func(*args, **kwargs)
            _marked([g for g, source in zip(gradients, args[1], strict=True) if is_on_gpu(source)])
            return gradients
        if kwargs.get("device") is not None:
            return self._made(func, args, kwargs)
        if name in ("__getitem__", "__setitem__", "copy_"):
            return self._indexed_or_copied(name, func, args, kwargs)
        return self._computed(name, func, args, kwargs)

    def _attribute(self, getter, tensor):
        value, name = getter(tensor), getter.__self__.__name__
        if name not in ("device", "is_cuda", "is_cpu", "grad") or not is_on_gpu(tensor):
            return value
        return {"device": GPU, "is_cuda": True, "is_cpu": False}.get(name, _marked(value))

    def _moved(self, name, args, kwargs):
        tensor, copies = args[0], kwargs.pop("copy", False)
        to_gpu, dtype = name == "cuda", None
        if name in ("to", "type_as") and len(args) > 1 and isinstance(args[1], Tensor):
            to_gpu, dtype = is_on_gpu(args[1]), args[1].dtype
        elif name == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **kwargs)
            to_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
        crosses = self._crosses(is_on_gpu(tensor), to_gpu)
        result = tensor.to(dtype or tensor.dtype, copy=crosses or copies)
        return _marked(result) if to_gpu else result

    def _crosses(self, from_gpu, to_gpu):
        if from_gpu != to_gpu:
            self.counts["to the GPU" if to_gpu else "to the host"] += 1
        return from_gpu != to_gpu

    def _made(self, func, args, kwargs):
        to_gpu = _names_a_gpu(kwargs["device"])
        result = func(*args, **kwargs | ({"device": CPU} if to_gpu else {}))
        is_of_data = func.__name__ in ("tensor", "as_tensor")
        if is_of_data and self._crosses(is_on_gpu(args[0]), to_gpu):
            result = result.clone()
        return _marked(result) if to_gpu else result

    def _indexed_or_copied(self, name, func, args, kwargs):
        target = args[0]
        indices = [] if name == "copy_" else tree_leaves(args[1])
        lists = [x for x in indices if getattr(x, "ndim", 0)]
        if any(map(is_on_gpu, lists)) and not is_on_gpu(target):
            raise RuntimeError("indices should be either on cpu or on the same device")
        for each in lists:
            self._crosses(is_on_gpu(each), is_on_gpu(target))
        source = None if name == "__getitem__" else args[-1 if name == "__setitem__" else 1]
        if isinstance(source, Tensor) and self._crosses(is_on_gpu(source), is_on_gpu(target)):
            if lists and source.ndim:
                raise RuntimeError("Expected all tensors to be on the same device, in index_put_")
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        return _marked(result) if is_on_gpu(target) else result

    def _computed(self, name, func, args, kwargs):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if not any(map(is_on_gpu, tensors)):
            return func(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        is_in_place = name.endswith("_") and not name.endswith("__") and name[0] != "_"
        strays = [each for each in tensors if not is_on_gpu(each) and each.ndim]
        if strays or (is_in_place and not is_on_gpu(tensors[0])):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        self.counts["waits"] += name in _WAITS
        result = _marked(func(*args, **kwargs))
        is_for_inference = name in _RNNS and not args[6] and torch.backends.cudnn.enabled
        if is_for_inference and result[0].requires_grad:
            result[0].grad_fn.register_prehook(_refuse_backward)
        return result


def _loaded(load, file, map_location=None, **settings):
    content = load(file, map_location=CPU, **settings)
    return _marked(content) if _names_a_gpu(map_location or CPU) else content


def _refuse_backward(_):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


@contextmanager
def stand_in_gpu(free_bytes=80e9):
    """Inside it, `cuda` is a device. It gives the stand-in, whose `counts` add up."""
    gpu = StandIn(free_bytes)
    answers = {"is_available": True, "device_count": 1, "get_device_name": "A stand-in"}
    answers |= {
        "get_device_capability": (9, 0),
        "current_device": 0,
        "is_current_stream_capturing": False,
    }
    answers |= dict.fromkeys(["memory_reserved", "memory_allocated", "max_memory_reserved"], 0)
    answers |= dict.fromkeys(["empty_cache", "manual_seed_all", "synchronize"])
    with ExitStack() as exits:
        for name, answer in answers.items():
            exits.enter_context(mock.patch.object(torch.cuda, name, lambda *_, a=answer: a))
        memory = lambda *_: (gpu.free_bytes, 80e9)  # noqa: E731
        exits.enter_context(mock.patch.object(torch.cuda, "mem_get_info", memory))
        exits.enter_context(
            mock.patch.object(torch.accelerator, "current_accelerator", lambda **_: None)
        )
        exits.enter_context(mock.patch.object(torch.cuda, "device_of", lambda _: nullcontext()))
        exits.enter_context(mock.patch.object(torch, "load", partial(_loaded, torch.load)))
        exits.enter_context(mock.patch.dict("os.environ"))
        exits.enter_context(gpu)
        yield gpu
