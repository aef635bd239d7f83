"""Where every set of published weights is. No other file holds such an address."""

from typing import NamedTuple


class Published(NamedTuple):
    purpose: str
    megabytes: float
    licence: str
    address: str
    sha256: str


MODELS = {
    "realesrgan": Published(
        "Photos, ×4", 67, "BSD-3",
        "https://github.com/xinntao/Real-ESRGAN/releases/download/v0.1.0/RealESRGAN_x4plus.pth",
        "4fa0d38905f75ac06eb49a7951b426670021be3018265fd191d2125df9d682f1",
    ),
    "realesrgan-x2": Published(
        "Photos, ×2", 67, "BSD-3",
        "https://github.com/xinntao/Real-ESRGAN/releases/download/v0.2.1/RealESRGAN_x2plus.pth",
        "49fafd45f8fd7aa8d31ab2a22d14d91b536c34494a5cfe31eb5d89c2fa266abb",
    ),
    "realesr-general": Published(
        "Anything, ×4, small", 5, "BSD-3",
        "https://github.com/xinntao/Real-ESRGAN/releases/download/v0.2.5.0/realesr-general-x4v3.pth",
        "8dc7edb9ac80ccdc30c3a5dca6616509367f05fbc184ad95b731f05bece96292",
    ),
    "realesrgan-anime": Published(
        "Drawings, ×4", 18, "BSD-3",
        "https://github.com/xinntao/Real-ESRGAN/releases/download/v0.2.2.4/RealESRGAN_x4plus_anime_6B.pth",
        "f872d837d3c90ed2e05227bed711af5671a6fd1c9f7d7e91c911a61f155e99da",
    ),
    "realesr-animevideo": Published(
        "Cartoons, ×4, small", 2.5, "BSD-3",
        "https://github.com/xinntao/Real-ESRGAN/releases/download/v0.2.5.0/realesr-animevideov3.pth",
        "b8a8376811077954d82ca3fcf476f1ac3da3e8a68a4f4d71363008000a18b75d",
    ),
    "bsrgan": Published(
        "Photos, ×4", 67, "Apache-2.0",
        "https://github.com/cszn/KAIR/releases/download/v1.0/BSRGAN.pth",
        "5d505a0766160921e0388d76e1ddf08cb114303990f9080432bf2b1c988b1c54",
    ),
    "swinir-real": Published(
        "Photos, ×4", 67, "Apache-2.0",
        "https://github.com/JingyunLiang/SwinIR/releases/download/v0.0/"
        "003_realSR_BSRGAN_DFO_s64w8_SwinIR-M_x4_GAN.pth",
        "b9afb61e65e04eb7f8aba5095d070bbe9af28df76acd0c9405aeb33b814bcfc6",
    ),
    "nomos-webphoto": Published(
        "Photos from the web, ×4", 30, "CC BY 4.0",
        "https://github.com/Phhofm/models/releases/download/4xNomosWebPhoto_RealPLKSR/4xNomosWebPhoto_RealPLKSR.pth",
        "a9db66c9b674c6a5025b6ef3bee71a57c33b8605d8a2de0980470f89002efbbe",
    ),
    "gfpgan": Published(
        "Faces, as --face-model", 349, "Apache-2.0, with non-commercial parts",
        "https://github.com/TencentARC/GFPGAN/releases/download/v1.3.0/GFPGANv1.4.pth",
        "e2cd4703ab14f4d01fd1383a8a8b266f9a5833dacee8e6a79d3bf21a1b6be5ad",
    ),
    "retinaface": Published(
        "Finding faces, as --detector", 1.8, "MIT",
        "https://github.com/xinntao/facexlib/releases/download/v0.1.0/detection_mobilenet0.25_Final.pth",
        "2979b33ffafda5d74b6948cd7a5b9a7a62f62b949cef24e95fd15d2883a65220",
    ),
}  # fmt: skip

OTHER_ADDRESSES = (
    "https://github.com/xinntao/Real-ESRGAN/releases/download/v0.1.1/RealESRNet_x4plus.pth",
    "https://github.com/cszn/KAIR/releases/download/v1.0/BSRNet.pth",
)
"""What the ablation starts from. Their hashes are not known, so users fetch them themselves."""

# On the Hugging Face hub: torchvision's ImageNet weights, as timm publishes them.
CLASSIFIER = "timm/{}.tv_in1k"
INCEPTION = "timm/inception_v3.tv_in1k"
HUB_ADDRESS = "https://huggingface.co/{}/resolve/main/model.safetensors"


def address_of(file_name: str) -> str | None:
    addresses = (*(model.address for model in MODELS.values()), *OTHER_ADDRESSES)
    return next((address for address in addresses if address.endswith(f"/{file_name}")), None)
