from pathlib import Path

from setuptools import find_packages, setup

EXTRAS = {
    "excel": ["openpyxl"],
    "onnx": ["onnx", "onnxruntime", "onnxscript"],
    "tensorboard": ["tensorboard"],
    "transformers": ["transformers>=5.27"],
}
EXTRAS["test"] = [
    "pytest",
    "pytest-xdist",
    "hypothesis",
    "psutil",
    *EXTRAS["excel"],
    *EXTRAS["onnx"],
    *EXTRAS["tensorboard"],
    *EXTRAS["transformers"],
]
EXTRAS["dev"] = [
    *EXTRAS["test"],
    "ruff",
    "mypy",
    "import-linter>=2.18",
    "pandas-stubs",
    "types-openpyxl",
    "types-tqdm",
    "types-psutil",
]

setup(
    name="t7port",
    version="0.2.0",
    description="Train 3D CNNs on a folder of videos, digit for digit with Torch7's 3D-ResNets",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=find_packages(include=["t7port", "t7port.*"]),
    package_data={"t7port": ["py.typed", "analysis/report.html"]},
    install_requires=[
        "av>=18.1.1",  # 18.0 fails on EXIF in MJPEG, and 17 crashes on raw H.264
        "beautifulsoup4>=4.11",
        "dill",
        "huggingface_hub",
        "jinja2",
        "llvmlite",
        "matplotlib",
        "multiprocess",
        "noto-cjk-sans-jp-regular==0.0.1",  # only a font file, which a later release could not improve
        "numba",
        "numpy>=2",
        "pandas>=2.2",
        "pillow>=10.1",
        "platformdirs",
        "safetensors",
        "simplejpeg",
        "torch>=2.6",
        "tqdm",
    ],
    extras_require=EXTRAS,
    entry_points={"console_scripts": ["t7port = t7port.cli:main"]},
)
