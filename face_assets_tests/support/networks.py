"""Networks with random weights, in the architectures of published ones, as torch exports them."""

import warnings

import torch
from torch import nn
from torch.nn import functional

IRESNET_BLOCK_COUNTS = {50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}
CROP_SIZE = 112


class ResidualBlock(nn.Module):
    def __init__(self, layers, shortcut=None):
        super().__init__()
        self.path = nn.Sequential(*layers)
        self.shortcut = shortcut or nn.Identity()

    def forward(self, features):
        return self.path(features) + self.shortcut(features)


def build_convolution(in_channels, out_channels, kernel_size=3, stride=1, groups=1):
    padding = kernel_size // 2
    return nn.Sequential(
        nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False
        ),
        nn.BatchNorm2d(out_channels),
    )


def build_iresnet(block_counts, channel_count=64, embedding_dim=512):
    """Use 16 channels or more: with 4, torch's CPU backward pass crashes on the first shortcut."""
    layers = [build_convolution(3, channel_count), nn.PReLU(channel_count)]
    in_channels = channel_count
    for stage_index, block_count in enumerate(block_counts):
        out_channels = channel_count * 2**stage_index
        for stride in [2] + [1] * (block_count - 1):
            path = [
                nn.BatchNorm2d(in_channels),
                build_convolution(in_channels, out_channels),
                nn.PReLU(out_channels),
            ]
            shortcut = build_convolution(in_channels, out_channels, 1, 2) if stride == 2 else None
            path.append(build_convolution(out_channels, out_channels, 3, stride))
            layers.append(ResidualBlock(path, shortcut))
            in_channels = out_channels
    feature_count = in_channels * (CROP_SIZE >> len(block_counts)) ** 2
    return nn.Sequential(
        *layers,
        nn.BatchNorm2d(in_channels),
        nn.Flatten(),
        nn.Linear(feature_count, embedding_dim),
        nn.BatchNorm1d(embedding_dim),
    )


def build_mobilefacenet():
    def build_bottleneck(stride):
        expansion = [build_convolution(64, 128, 1), nn.PReLU(128)]
        depthwise = [build_convolution(128, 128, 3, stride, groups=128), nn.PReLU(128)]
        return [*expansion, *depthwise, build_convolution(128, 64, 1)]

    layers = [build_convolution(3, 64, 3, 2), nn.PReLU(64)]
    for _ in range(3):
        layers += [*build_bottleneck(2), ResidualBlock(build_bottleneck(1))]
    pooling = [build_convolution(64, 512, 1), nn.PReLU(512), nn.Conv2d(512, 512, 7, groups=512)]
    return nn.Sequential(*layers, *pooling, nn.Flatten(), nn.Linear(512, 128, bias=False))


class SqueezeExcitation(nn.Module):
    def __init__(self, channel_count):
        super().__init__()
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(channel_count, channel_count, 1), nn.Hardsigmoid()
        )

    def forward(self, features):
        return features * self.gate(features)


def build_mobilenet_v3():
    """With HardSigmoid, TensorFlow's explicit padding, and an output of shape (N, D, 1, 1)."""
    return nn.Sequential(
        nn.ZeroPad2d((0, 1, 0, 1)),
        nn.Conv2d(3, 8, 3, 2),
        nn.Hardswish(),
        nn.ReflectionPad2d(1),
        build_convolution(8, 16, 3, 4),
        SqueezeExcitation(16),
        build_convolution(16, 16, 3, 2),
        nn.Conv2d(16, 32, 8),
    )


class SelfAttention(nn.Module):
    def __init__(self, width, head_count, is_fused):
        super().__init__()
        self.head_count = head_count
        self.is_fused = is_fused
        self.input_projection = nn.Linear(width, 3 * width)
        self.output_projection = nn.Linear(width, width)

    def forward(self, tokens):
        batch_size, token_count, width = tokens.shape
        head_shape = (batch_size, token_count, 3, self.head_count, width // self.head_count)
        projected = self.input_projection(tokens).reshape(head_shape).permute(2, 0, 3, 1, 4)
        if self.is_fused:  # as in timm
            attended = functional.scaled_dot_product_attention(*projected.unbind(0))
        else:  # as in insightface
            scores = projected[0].float() @ projected[1].float().transpose(-2, -1)
            attended = scores.softmax(-1) @ projected[2]
        return self.output_projection(attended.transpose(1, 2).reshape(tokens.shape))


class VisionTransformer(nn.Module):
    def __init__(self, is_fused=False, width=16, patch_size=28):
        super().__init__()
        token_count = (CROP_SIZE // patch_size) ** 2 + 1
        self.patch_embedding = nn.Conv2d(3, width, patch_size, patch_size)
        self.class_token = nn.Parameter(torch.randn(1, 1, width))
        self.position_embedding = nn.Parameter(0.1 * torch.randn(1, token_count, width))
        self.blocks = nn.Sequential()
        for _ in range(2):
            attention = SelfAttention(width, 2, is_fused)
            perceptron = [nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)]
            self.blocks.append(ResidualBlock([nn.LayerNorm(width), attention]))
            self.blocks.append(ResidualBlock([nn.LayerNorm(width), *perceptron]))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 32))

    def forward(self, images):
        patches = self.patch_embedding(images).flatten(2).transpose(1, 2)
        class_tokens = self.class_token.expand(patches.shape[0], -1, -1)
        tokens = torch.cat([class_tokens, patches], 1) + self.position_embedding
        return self.head(self.blocks(tokens)[:, 0])


class AdaFace(nn.Module):
    """Takes BGR, and returns the normalized embedding and its norm."""

    def __init__(self):
        super().__init__()
        self.backbone = build_iresnet([1, 1, 1], channel_count=16, embedding_dim=32)

    def forward(self, images):
        embeddings = self.backbone(images)
        norms = torch.norm(embeddings, 2, 1, True)
        return embeddings / norms, norms


class Scrfd(nn.Module):
    """A feature pyramid, with scores, boxes and landmarks for two anchors at three strides."""

    def __init__(self, has_batch_axis=False):
        super().__init__()
        self.has_batch_axis = has_batch_axis
        self.stages = nn.ModuleList(
            [nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 2, 1)]
        )
        self.heads = nn.ModuleList(nn.Conv2d(8, 2 * width, 3, 1, 1) for width in (1, 4, 10))

    def forward(self, features):
        levels = []
        for stage in self.stages:
            features = stage(features).relu()
            levels.append(features)
        for index in (1, 0):
            upsampled = functional.interpolate(levels[index + 1], levels[index].shape[2:])
            levels[index] = levels[index] + upsampled
        leading_shape = (1, -1) if self.has_batch_axis else (-1,)
        return [
            head(level).permute(0, 2, 3, 1).reshape(*leading_shape, head.out_channels // 2)
            for head in self.heads
            for level in levels
        ]


def export_network(network, path, image_size=CROP_SIZE, opset_version=11, symbolic_axes=()):
    """Export with a batch size of 1, and with batch norms that have seen some images."""
    for layer in network.modules():
        layer.momentum = None
    dtype = next(network.parameters()).dtype
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        network.train()(torch.rand(4, 3, image_size, image_size, dtype=dtype) * 2 - 1)
        torch.onnx.export(
            network.eval(),
            torch.zeros(1, 3, image_size, image_size, dtype=dtype),
            path,
            input_names=["images"],
            dynamic_axes={"images": {axis: f"size_{axis}" for axis in symbolic_axes}},
            opset_version=opset_version,
            dynamo=False,
        )
    return path
