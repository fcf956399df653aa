"""The parts of torch-geometric that AMC uses, imported without a lasting change to torch.

On import, torch-geometric 2.8 calls `torch.jit.script`, which torch 2.16 does not have, and it
replaces `torch.index_select` and `torch.select`. Both serve classes that AMC does not use.
"""

from unittest.mock import patch

import torch

with (
    patch.object(torch.jit, "script", lambda scripted: scripted, create=True),
    patch.multiple(torch, index_select=torch.index_select, select=torch.select),
):
    from torch_geometric.data import Data
    from torch_geometric.nn import MessagePassing, global_mean_pool
    from torch_geometric.nn.conv.gcn_conv import gcn_norm
    from torch_geometric.utils import scatter, to_undirected

__all__ = ["Data", "MessagePassing", "gcn_norm", "global_mean_pool", "scatter", "to_undirected"]
