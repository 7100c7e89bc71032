"""Run meercall commands in forked processes, so that each skips 15 s of imports.

Each line of stdin is a JSON request, and each line of stdout the result. A request can inject a
real fault at a step: a location in meercall's code that changes the disk.
"""

import functools
import gc
import importlib
import json
import os
import resource
import selectors
import signal
import sys
import traceback

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from meercall.jobs.process import configure_process

PRELOADED_MODULES = (
    *("meercall.cli", "meercall.api.detection", "meercall.api.scoring", "meercall.api.study"),
    "meercall_training.study",
    *("meercall_training.detector.fitting", "meercall_training.methods.svm.graph"),
    *("mlflow.pyfunc", "mlflow.store.tracking.sqlalchemy_store"),
    *("mlflow.store.model_registry.sqlalchemy_store", "loky", "onnxruntime", "opensmile"),
)
DISK_EVENTS = ("os.rename", "os.remove", "os.rmdir", "shutil.copyfile", "sqlite3.connect")
# The number of meercall's stack frames that identify a step.
STACK_DEPTH = {"kill": 3, "full disk": 2}
FAULTS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "full disk": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
}


def preload_libraries():
    configure_process()
    for module in PRELOADED_MODULES:
        importlib.import_module(module)
    import torch
    from mlflow.utils import requirements_utils
    from torch.onnx._internal.exporter._registration import ONNXRegistry
    from tqdm import tqdm

    from meercall.jobs import workers
    from meercall_training.methods.torch_tools import export_module

    tqdm.monitor_interval = 0  # a fork must not happen while its thread holds a lock
    torch.set_num_threads(1)
    # These tables are the same for every command, and take a second each to build.
    requirements_utils._init_packages_to_modules_map()
    ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
    export_module(torch.nn.ReLU(), {"waveform": torch.ones(1, 2)}, ["embedding"])
    # Workers inherit the libraries too. It is safe because the tests use no GPU and no OpenMP.
    workers._can_fork = lambda: True
    gc.freeze()


def install_fault(fault, visited_steps, skip_count):
    """Inject `fault` at the first step after `skip_count` that are not in `visited_steps`."""
    import sqlalchemy

    command_pid, new_steps = os.getpid(), []

    def visit_step(event):
        if os.getpid() != command_pid or len(new_steps) > skip_count:
            return
        frames = [(frame.f_globals["__name__"], line) for frame, line in traceback.walk_stack(None)]
        frames = [frame for frame in frames if frame[0].startswith("meercall")]
        step = f"{event} {frames[: STACK_DEPTH[fault]]}"
        if frames and step not in visited_steps and step not in new_steps:
            new_steps.append(step)
            os.write(2, f"\nSTEP {step}\n".encode())
            if len(new_steps) > skip_count:
                FAULTS[fault]()

    def handle_audit_event(event, details):
        opens_file = event == "open" and not isinstance(details[0], int)
        if event in DISK_EVENTS or (opens_file and details[2] & (os.O_WRONLY | os.O_RDWR)):
            visit_step(event)

    sqlalchemy.event.listen(sqlalchemy.Engine, "commit", lambda _: visit_step("commit"))
    sys.addaudithook(handle_audit_event)


def run_cli(arguments, directory, fault):
    os.chdir(directory)
    if fault:
        install_fault(**fault)
    sys.argv[1:] = arguments
    try:
        sys.modules["meercall.cli"].main()
    except SystemExit as exit_request:
        return exit_request.code or 0
    except BaseException:
        traceback.print_exc()
        return 1


def read_until_closed(descriptors):
    output = dict.fromkeys(descriptors, b"")
    with selectors.DefaultSelector() as selector:
        for descriptor in descriptors:
            selector.register(descriptor, selectors.EVENT_READ)
        while selector.get_map():
            for key, _ in selector.select():
                output[key.fd] += (chunk := os.read(key.fd, 65536))
                if not chunk:
                    selector.unregister(key.fd)
                    os.close(key.fd)
    return [data.decode() for data in output.values()]


def serve_requests():
    for line in sys.stdin:
        read_ends, write_ends = zip(os.pipe(), os.pipe(), strict=True)
        if not (child_pid := os.fork()):
            for descriptor, write_end in enumerate(write_ends, 1):
                os.dup2(write_end, descriptor)
            os._exit(run_cli(**json.loads(line)))
        for write_end in write_ends:
            os.close(write_end)
        stdout, stderr = read_until_closed(read_ends)
        status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        print(json.dumps([status, stdout, stderr]), flush=True)


preload_libraries()
serve_requests()
os._exit(0)  # triton would report the frozen objects as leaks
