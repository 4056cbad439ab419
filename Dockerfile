# The orchestrator itself. docs/containers.md and docs/kubernetes.md say how to run it.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
# Down to NumPy every image has the same steps, so that they share those layers.
ARG PIP_INDEX_URL
ENV PATH=/opt/venv/bin:${PATH}
COPY pyproject.toml requirements.lock \
    containers/apt-install containers/pip_install.py containers/site-ca.cr[t] /opt/recipe/
RUN sh /opt/recipe/apt-install ca-certificates python3 python3-venv \
    && python3 -m venv /opt/venv \
    && /opt/venv/bin/python3 /opt/recipe/pip_install.py numpy

RUN python3 /opt/recipe/pip_install.py cuda-bindings nvidia-cuda-nvrtc-cu12
# In Kubernetes the roles run in this image too, so it has the libraries of rdma and egl-stream.
RUN sh /opt/recipe/apt-install openssh-client \
        libibverbs1 ibverbs-providers libegl1 libx11-6 libxext6 \
    && python3 /opt/recipe/pip_install.py /opt/recipe/pyproject.toml hatchling
COPY . /opt/source/
RUN pip install --quiet --no-cache-dir --no-index --no-deps --no-build-isolation /opt/source
ENTRYPOINT ["orchestrate"]
