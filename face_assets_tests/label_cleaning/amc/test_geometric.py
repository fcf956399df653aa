import importlib
import inspect

import torch


def test_importing_torch_geometric_leaves_torch_unpatched():
    geometric = importlib.import_module("face_assets.label_cleaning.amc.geometric")
    assert inspect.isbuiltin(torch.index_select)
    assert inspect.isbuiltin(torch.select)
    assert inspect.getmodule(getattr(torch.jit, "script", torch)) is not geometric
