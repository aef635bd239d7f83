from pathlib import Path
from runpy import run_path

from setuptools import find_packages, setup

setup(
    name="supgan",
    version=run_path(str(Path(__file__).with_name("supgan") / "__init__.py"))["__version__"],
    description="Train and run super-resolution GANs (SupGAN, PAM-SRGAN) through BasicSR",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.10,<3.13",  # BasicSR 1.4.2 does not build on 3.13
    packages=[*find_packages(include=["supgan*"]), "supgan_options"],
    package_dir={"supgan_options": "options"},
    package_data={
        "": ["py.typed"],
        "supgan": ["samples/*.*", "samples/photos/*", "weights/*", "**/*.html", "**/*.css", "**/*.js"],
        "supgan_options": ["**/*.yml"],
    },
    py_modules=["supgan_compat"],
    install_requires=[
        "basicsr==1.4.2",
        "torch>=2.9,<2.15",
        "torchvision",
        "opencv-python>=4.11",
        "numpy",
        "pyyaml",
        "facexlib",
        "lmdb",
        "huggingface_hub",
        "jinja2",
        "lpips",
        "matplotlib",
        "onnx",
        "onnxruntime",
        "onnxscript",
        "pillow>=11.3",
        "pillow-heif>=1.1",
        "tifffile",
        "imagecodecs",
        "filelock",
        "pydantic>=2.7",
        "safetensors",
        "scipy",
        "spandrel>=0.4.1",
        "tqdm",
        "av>=15",
        "pooch",
        "pytorch-msssim",
        "torchmetrics>=1.8",
    ],
    extras_require={
        "dev": [
            "build",
            "hypothesis",
            "import-linter",
            "mypy~=2.5.0",
            "pytest",
            "pytest-xdist",
            "ruff~=0.17.8",
            "types-PyYAML",
        ]
    },
    entry_points={"console_scripts": ["basicsr=supgan.basicsr_cli:main", "supgan=supgan.cli:main"]},
)
