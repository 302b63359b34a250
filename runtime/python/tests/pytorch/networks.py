"""Networks that are small enough for the emulator."""

import torch
import torch.nn.functional as F
from torch import nn


def block(channels, filters, window, activation, **options):
    convolution = nn.Conv2d(channels, filters, window, padding=window // 2, bias=False, **options)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters), activation())


class UNet(nn.Module):
    """Of two levels. One is enlarged as in the paper, and the other by windows that overlap."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([block(3, 8, 3, nn.ReLU), block(8, 16, 3, nn.ReLU)])
        self.pool, self.bottom = nn.MaxPool2d(2), block(16, 16, 3, nn.GELU)
        self.up = nn.ModuleList([nn.ConvTranspose2d(16, 16, 2, 2), nn.ConvTranspose2d(16, 8, 3, 2, 1, 1)])
        self.merge = nn.ModuleList([block(32, 16, 3, nn.LeakyReLU), block(16, 8, 3, nn.LeakyReLU)])
        self.head = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(down(x))
            x = self.pool(skips[-1])
        x = self.bottom(x)
        for up, merge in zip(self.up, self.merge):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


class SqueezeAndExcite(nn.Sequential):
    def __init__(self, channels):
        squeeze, excite = nn.Conv2d(channels, 8, 1), nn.Conv2d(8, channels, 1)
        super().__init__(nn.AdaptiveAvgPool2d(1), squeeze, nn.ReLU(), excite, nn.Hardsigmoid())

    def forward(self, x):
        return x * super().forward(x)


class InvertedResidual(nn.Sequential):
    def __init__(self, channels, filters, window, stride, activation, is_excited=False):
        wide = 2 * channels
        super().__init__(
            block(channels, wide, 1, activation),
            block(wide, wide, window, activation, stride=stride, groups=wide),
            SqueezeAndExcite(wide) if is_excited else nn.Identity(),
            block(wide, filters, 1, nn.Identity),
        )
        self.has_shortcut = stride == 1 and channels == filters

    def forward(self, x):
        return super().forward(x) + x if self.has_shortcut else super().forward(x)


class MobileNet(nn.Sequential):
    """A stem that is padded as TensorFlow's is, two blocks of V2, and one of V3."""

    def __init__(self):
        super().__init__(
            nn.ZeroPad2d((0, 1, 0, 1)),
            nn.Conv2d(3, 8, 3, stride=2),
            nn.ReLU6(inplace=True),
            InvertedResidual(8, 8, 3, 1, nn.ReLU6),
            InvertedResidual(8, 16, 3, 2, nn.ReLU6),
            InvertedResidual(16, 16, 5, 1, nn.Hardswish, is_excited=True),
            nn.AdaptiveAvgPool2d(2),
            nn.Flatten(),
            nn.Linear(64, 16),
            nn.Hardswish(inplace=True),
            nn.Linear(16, 10),
        )


class RmsNorm(nn.Module):
    """With the casts of Hugging Face's Llama."""

    def __init__(self, width):
        super().__init__()
        self.weight, self.epsilon = nn.Parameter(torch.rand(width) + 0.5), 1e-2

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.epsilon)).to(x.dtype)


class Llama(nn.Module):
    """Of one block, with four query heads of 8 on two key heads. It gives logits."""

    def __init__(self):
        super().__init__()
        self.embedding, self.norms = nn.Embedding(40, 32), nn.ModuleList(RmsNorm(32) for _ in range(3))
        sizes = [(32, 32), (32, 16), (32, 16), (32, 32), (32, 48), (32, 48), (48, 32), (32, 40)]
        layers = (nn.Linear(*size, bias=False) for size in sizes)
        self.q, self.k, self.v, self.o, self.gate, self.up, self.down, self.head = layers
        angles = torch.outer(torch.arange(16), 100 ** -torch.linspace(0, 0.75, 4)).repeat(1, 2)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def rotated(self, heads):
        tokens = heads.shape[2]
        return heads * self.cos[:tokens] + torch.cat([-heads[..., 4:], heads[..., :4]], -1) * self.sin[:tokens]

    def forward(self, ids):
        x = self.embedding(ids)
        y = self.norms[0](x)
        q, k, v = (layer(y).unflatten(-1, (-1, 8)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        y = F.scaled_dot_product_attention(self.rotated(q), self.rotated(k), v, is_causal=True, enable_gqa=True)
        x = x + self.o(y.transpose(1, 2).flatten(2))
        y = self.norms[1](x)
        return self.head(self.norms[2](x + self.down(F.silu(self.gate(y)) * self.up(y))))
