"""A stand-in for a device plug-in, on the kubelet's own gRPC interface (deviceplugin/v1beta1).

    device_plugin.py KUBELET_FOLDER DRIVER_FOLDER UUID...

It offers the test GPUs as nvidia.com/gpu, and gives a container the test driver where NVIDIA's
toolkit would put the real one. It also offers four rdma/test, with nothing behind them. It ends
with its input.
"""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

LIBRARIES = "/usr/local/nvidia/lib64"


def field(number, *parts):
    """Every field that is needed is a string or a message, which protobuf encodes alike."""
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    length, rest = b"", len(body)
    while rest > 127:
        length, rest = length + bytes([rest & 127 | 128]), rest >> 7
    return bytes([number << 3 | 2]) + length + bytes([rest]) + body


def serve(resource, ids, granted):
    def list_and_watch(request, context):
        yield b"".join(field(1, field(1, id), field(2, "Healthy")) for id in ids)
        threading.Event().wait()

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        # The kubelet asks for one container at a time.
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: field(1, granted)),
    }
    endpoint = f"{resource.replace('/', '-')}.sock"
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    server.add_insecure_port(f"unix:{endpoint}")
    server.start()
    with grpc.insecure_channel("unix:kubelet.sock") as kubelet:
        register = kubelet.unary_unary("/v1beta1.Registration/Register")
        request = field(1, "v1beta1") + field(2, endpoint) + field(3, resource)
        register(request, timeout=120, wait_for_ready=True)
    return server


if __name__ == "__main__":
    kubelet_folder, driver, *uuids = sys.argv[1:]
    os.chdir(kubelet_folder)
    variable = field(1, field(1, "LD_LIBRARY_PATH"), field(2, LIBRARIES))
    mount = field(2, field(1, LIBRARIES), field(2, driver))
    servers = serve("nvidia.com/gpu", uuids, variable + mount), serve("rdma/test", "abcd", b"")
    sys.stdin.read()
    os._exit(0)
