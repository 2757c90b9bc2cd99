from pathlib import Path

from setuptools import find_packages, setup

ONNX = ["onnx>=1.19,<2", "onnxruntime>=1.22,<2", "tf2onnx>=1.17,<1.18"]

setup(
    name="ivvae-tf",
    version="0.4.0",
    description="Independent Vector VAE: a classifier, a style code and a generator from few labels",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license_expression="Apache-2.0 AND CC-BY-SA-3.0",
    license_files=["LICENSE", "ivvae_tf/data/sources/mnist_sample.LICENSE"],
    python_requires=">=3.11",
    packages=find_packages(include=["ivvae_tf", "ivvae_tf.*"]),
    package_data={
        "ivvae_tf": ["py.typed"],
        "ivvae_tf.data.sources": ["mnist_sample.*"],
        "ivvae_tf.labelling": ["page/*"],
        "ivvae_tf.presets": ["*.toml"],
        "ivvae_tf.report": ["*.html", "*.css", "*.js"],
    },
    # `.ci/run` tests the lowest releases of `.ci/lowest.txt` as well as the newest.
    install_requires=[
        "tensorflow>=2.21,<2.23",
        "tensorflow-probability[tf]>=0.25,<0.26",
        "keras>=3.13,<3.16",  # KerasHub 0.32 does not import with Keras 3.16.
        "keras-hub>=0.26",
        "tensorflow-datasets>=4.9.10,<5",
        "importlib-resources>=6.5",  # TFDS needs it to prepare a dataset, and does not declare it.
        "tensorflow-serving-api>=2.21,<3",
        "tensorboard>=2.21,<3",
        "numpy>=2.1,<3",
        "absl-py>=2.0,<3",
        "ai-edge-litert>=2.2",
        "filelock>=3.18",
        "flask>=3.1,<4",
        "huggingface-hub>=0.34",
        "imagecodecs>=2026.3.6",
        "jinja2>=3.1,<4",
        "joblib>=1.4",
        "matplotlib>=3.10,<4",
        "openpyxl>=3.1",
        "pandas>=2.2",
        "pathvalidate>=3.3,<4",
        "pillow>=11.3",
        "pi-heif>=1.1",
        "platformdirs>=4.3",
        "pyarrow>=18",
        "pydantic>=2.11,<3",
        "safetensors>=0.5",
        "scikit-learn>=1.6,<2",
        "scipy>=1.16,<2",
        "sentencepiece>=0.2.1",
        "tifffile>=2026.3.3",
        "tomli-w>=1.2,<2",
        "tqdm>=4.67,<5",
    ],
    extras_require={
        # TensorFlow has CUDA builds for Linux on x86-64 alone. Release 2.21.0 cannot find its own cuSOLVER.
        "gpu": ["tensorflow[and-cuda]>=2.22.1,<2.23; sys_platform == 'linux' and platform_machine == 'x86_64'"],
        "onnx": ONNX,
        "test": [
            *ONNX,
            "pytest>=9",
            "pytest-xdist>=3.8",
            "hypothesis>=6.177",
            "playwright>=1.66",
            "nbclient>=0.11",
            "nbformat>=5.11",
            "ipykernel>=7.4",
        ],
        "lint": ["ruff>=0.17,<0.18", "mypy>=2.5,<2.6", "import-linter>=2.18,<3", "pandas-stubs"],
    },
)
