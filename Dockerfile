# For training on NVIDIA GPUs. The host needs the driver and the NVIDIA Container Toolkit; pip brings CUDA itself.
FROM python:3.12-slim

COPY pyproject.toml setup.py README.md LICENSE /source/
COPY keras_resnet /source/keras_resnet
RUN pip install --no-cache-dir "/source[cuda]" && rm -r /source

# USER and HF_HOME let it run under any --user, and keep downloaded weights in the mounted folder.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility HOME=/tmp USER=trainer HF_HOME=/work/.cache/huggingface
WORKDIR /work
ENTRYPOINT ["keras-resnet"]
