# From the repository's root: docker build -f deploy/Dockerfile -t descheduler-reconciler .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
RUN python -m venv --without-pip /opt/reconciler
COPY deploy/requirements.txt ./
RUN python -m pip --python /opt/reconciler/bin/python install --no-deps -r requirements.txt
COPY LICENSE README.md pyproject.toml ./
COPY reconciler reconciler
RUN python -m pip --python /opt/reconciler/bin/python install --no-deps .
RUN python -m pip --python /opt/reconciler/bin/python check

FROM ${BASE}
# The base image has no bytecode, and on a read-only root every start would compile it again.
RUN python -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
COPY --from=build /opt/reconciler /opt/reconciler
RUN ln -s /opt/reconciler/bin/descheduler /opt/reconciler/bin/reconciler /bin/
USER 1000
EXPOSE 10258
CMD ["/bin/descheduler", "--help"]
