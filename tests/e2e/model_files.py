"""Editable copies of model files, read and written by the gguf and safetensors packages."""

import json
import shutil
from contextlib import contextmanager

import gguf
import numpy as np
from safetensors.numpy import load_file, save_file

Type = gguf.GGMLQuantizationType
Value = gguf.GGUFValueType


class GgufCopy:
    """`keys` maps a name to (value, type[, element type]), and `tensors` to (array, type). Edit them, then write."""

    def __init__(self, path=None):
        self.keys, self.tensors = {}, {}
        if path:
            self.read(path)

    def read(self, path):
        reader = gguf.GGUFReader(path)
        fields = {name: field for name, field in reader.fields.items() if not name.startswith("GGUF.")}
        self.keys = {name: (field.contents(), *field.types) for name, field in fields.items()}
        self.tensors = {tensor.name: (np.array(tensor.data), tensor.tensor_type) for tensor in reader.tensors}

    def write(self, path, alignment=None, **splitting):
        writer = gguf.GGUFWriter(path, "", **splitting)
        writer.kv_data[0].clear()
        if alignment:
            writer.add_custom_alignment(alignment)
        for name, value in self.keys.items():
            writer.add_key_value(name, *value)
        for name, (array, kind) in self.tensors.items():
            writer.add_tensor(name, array, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def copy_folder(source, target):
    return shutil.copytree(source, target, copy_function=shutil.copyfile)


@contextmanager
def editing_json(path):
    content = json.loads(path.read_text())
    yield content
    path.write_text(json.dumps(content))


@contextmanager
def editing_safetensors(path):
    tensors = {name: array.copy() for name, array in load_file(path).items()}
    yield tensors
    save_file(tensors, path)
