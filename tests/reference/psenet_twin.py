"""PSENet in PyTorch, on torchvision's ResNet-50, with its pyramid resized and joined in full."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import resnet50


def cbr(inputs: int, size: int) -> nn.Module:
    conv = nn.Conv2d(inputs, 256, size, padding=size // 2)
    return nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(256), relu=nn.ReLU(inplace=True)))


def resize(x: Tensor, like: Tensor) -> Tensor:
    resized: Tensor = functional.interpolate(x, like.shape[2:], mode="bilinear", align_corners=True)
    return resized


class PseNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = resnet50()
        del self.backbone.fc
        self.lateral2, self.lateral3, self.lateral4, self.lateral5 = (
            cbr(width, 1) for width in (256, 512, 1024, 2048)
        )
        self.smooth2, self.smooth3, self.smooth4 = (cbr(256, 3) for _ in range(3))
        self.fusion = cbr(1024, 3)
        self.output = nn.Conv2d(256, 7, 1)

    def forward(self, images: Tensor) -> Tensor:
        net = self.backbone
        c2 = net.layer1(net.maxpool(net.relu(net.bn1(net.conv1(images)))))
        c3 = net.layer2(c2)
        c4 = net.layer3(c3)
        p5 = self.lateral5(net.layer4(c4))
        p4 = self.smooth4(resize(p5, c4) + self.lateral4(c4))
        p3 = self.smooth3(resize(p4, c3) + self.lateral3(c3))
        p2 = self.smooth2(resize(p3, c2) + self.lateral2(c2))
        joined = torch.cat([p2, resize(p3, p2), resize(p4, p2), resize(p5, p2)], 1)
        return resize(self.output(self.fusion(joined)), images)


def mine(logits: Tensor, text: Tensor, mask: Tensor) -> Tensor:
    """For one image."""
    is_text, counts = text > 0.5, mask > 0.5
    negatives = min(3 * int((is_text & counts).sum()), int((~is_text).sum()))
    if negatives == 0:
        return counts
    threshold = logits[~is_text].topk(negatives, sorted=False).values.min()
    return (is_text | (logits >= threshold)) & counts


def dice(logits: Tensor, targets: Tensor, selected: Tensor) -> Tensor:
    p, g = logits.sigmoid() * selected, targets * selected
    return 2 * (p * g).sum((-2, -1)) / ((p * p).sum((-2, -1)) + (g * g).sum((-2, -1)) + 0.002)


def losses(logits: Tensor, targets: Tensor, mask: Tensor) -> dict[str, Tensor]:
    scores = logits[:, 0].detach()
    hard = torch.stack([mine(*each) for each in zip(scores, targets[:, 0], mask, strict=True)])
    predicted = (scores > 0) & (mask > 0.5)
    text = 1 - dice(logits[:, 0], targets[:, 0], hard).mean()
    kernels = 1 - dice(logits[:, 1:], targets[:, 1:], predicted[:, None]).mean()
    return {"text": text, "kernels": kernels, "total": 0.7 * text + 0.3 * kernels}
