package rocm

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	inference "forge.lthn.ai/core/go-inference"
)

var folder = filepath.Join(cmp.Or(os.Getenv("HERON_TEST_DATA"), "../../../tests/data"), "mini-qwen35")

const (
	file     = "mini-qwen35-Q8_0.gguf"
	greeting = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
)

// As transformers answers the greeting.
var reply = []inference.Token{{ID: 665, Text: "Hello"}, {ID: 0, Text: "!"}, {ID: 740, Text: " How"}}

func TestThroughTheRegistry(t *testing.T) {
	if !ROCmAvailable() {
		t.Skip("needs an AMD GPU, or the stand-in")
	}
	if memory, err := GetVRAMInfo(); err != nil || memory.Total == 0 || memory.Used+memory.Free != memory.Total {
		t.Errorf("GetVRAMInfo gave %+v, %v", memory, err)
	}
	path := cmp.Or(os.Getenv("HERON_TEST_CHAT_MODEL"), filepath.Join(folder, file))
	if _, err := inference.LoadModel(path, inference.WithAdapterPath("lora")); err == nil {
		t.Error("a LoRA adapter was ignored")
	}
	model, err := inference.LoadModel(path, inference.WithContextLen(64), inference.WithParallelSlots(2))
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	want := inference.ModelInfo{Architecture: "qwen35", VocabSize: 1024, NumLayers: 4, HiddenSize: 256, QuantBits: 8, QuantGroup: 32}
	if model.Info() != want || model.ModelType() != "qwen35" {
		t.Errorf("Info gave %+v", model.Info())
	}

	ctx, three := context.Background(), inference.WithMaxTokens(3)
	if tokens := slices.Collect(model.Generate(ctx, greeting, three)); !slices.Equal(tokens, reply) {
		t.Errorf("Generate gave %+v, %v", tokens, model.Err())
	}
	if m := model.Metrics(); m.PromptTokens != 13 || m.GeneratedTokens != 3 || m.DecodeTokensPerSec <= 0 || m.PeakMemoryBytes == 0 {
		t.Errorf("Metrics gave %+v", m)
	}
	if os.Getenv("HERON_TEST_CHAT_MODEL") != "" {
		tokens := slices.Collect(model.Chat(ctx, []inference.Message{{Role: "user", Content: "Hello"}}, three))
		if !slices.Equal(tokens, reply) {
			t.Errorf("Chat gave %+v, %v", tokens, model.Err())
		}
	}
	batch, err := model.BatchGenerate(ctx, []string{greeting, "", "\xff"}, three, inference.WithStopTokens(740))
	if err != nil || !slices.Equal(batch[0].Tokens, reply[:2]) || batch[1].Err == nil || batch[2].Err != nil {
		t.Errorf("BatchGenerate gave %+v, %v", batch, err)
	}
	next, err := model.Classify(ctx, []string{greeting}, inference.WithLogits())
	if err != nil || next[0].Token != reply[0] || len(next[0].Logits) != want.VocabSize {
		t.Errorf("Classify gave %+v, %v", next, err)
	}
}

func TestDiscoverModels(t *testing.T) {
	models, err := DiscoverModels(folder)
	want := ModelInfo{filepath.Join(folder, file), "qwen35", "mini-qwen35", "Q8_0", "5.4M", 5810432, 262144}
	if err != nil || !slices.Contains(models, want) {
		t.Errorf("got %+v, %v", models, err)
	}
	if models, err = DiscoverModels(filepath.Join(folder, "none")); models != nil || err != nil {
		t.Errorf("got %+v, %v", models, err)
	}
}
