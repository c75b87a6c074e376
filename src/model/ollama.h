// Where the Qwen3.5 files of Ollama's own converter differ from llama.cpp's.
#pragma once

#include "model/config_readers.h"

// Whether attention.head_count_kv is a list, with 0 for each GDN layer.
bool ollama_lists_layers(const Settings *settings, Family family);

// Sets the KV heads and the mixers from that list.
bool ollama_read_layers(const Settings *settings, const ConfigReading *out, Error *err);

// Of a layer's tensor, from llama.cpp's. Most are the same.
const char *ollama_tensor_name(const char *name);
