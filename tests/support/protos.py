"""The API's Python modules, generated from proto/ as a client's author would generate them."""

import sys
import tempfile
from importlib import import_module

from grpc_tools import protoc
from support.programs import ROOT

with tempfile.TemporaryDirectory() as _folder:
    _options = [f"-I{ROOT / 'proto'}", f"--python_out={_folder}", f"--grpc_python_out={_folder}"]
    assert protoc.main(["protoc", *_options, *map(str, ROOT.glob("proto/**/*.proto"))]) == 0
    sys.path.insert(0, _folder)
    admin = import_module("reprise.v1.admin_pb2")
    admin_grpc = import_module("reprise.v1.admin_pb2_grpc")
    inference = import_module("reprise.v1.inference_pb2")
    inference_grpc = import_module("reprise.v1.inference_pb2_grpc")
    worker = import_module("reprise.v1.worker_pb2")
    worker_grpc = import_module("reprise.v1.worker_pb2_grpc")
    sys.path.remove(_folder)
