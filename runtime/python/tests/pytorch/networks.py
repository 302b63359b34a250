"""Image networks that are small enough for the emulator."""

import torch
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
