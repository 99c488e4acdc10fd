import torch

torch.manual_seed(0)


def inputs():
    return (torch.randn(3, 4), torch.randn(3, 4))


def f(x, y):
    return torch.fft.fft(x * y, norm="ortho").conj().resolve_conj()


def g(x, y):
    return torch.fft.ifft(x * y, norm="ortho")


def observe(fn):
    return torch.view_as_real(fn(*inputs()).resolve_conj())


before = (f, inputs())
after = (g, inputs())
