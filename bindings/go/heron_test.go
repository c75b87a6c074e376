package heron

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

var (
	background = context.Background()
	data       = cmp.Or(os.Getenv("HERON_TEST_DATA"), "../../tests/data")
	mini       = filepath.Join(data, "mini-qwen35/mini-qwen35-Q8_0.gguf")
	tiny       = filepath.Join(data, "tiny/qwen3/model.gguf")
)

const greeting = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"

// The miniature continues this until its context is full.
const endless = "1, 2, 3"

// A conversation with the miniature, as transformers answered it.
type recorded struct {
	Name, Reasoning, Content string
	Messages                 []Message
	Tools                    []any
	Thinking                 bool               `json:"enable_thinking"`
	Prompt                   []int32            `json:"prompt_tokens"`
	Tokens                   []int32            // with the end of turn
	FirstLogits              map[string]float32 `json:"first_logits"`
}

func recordings(t *testing.T) []recorded {
	var file struct{ Cases []recorded }
	text, err := os.ReadFile(filepath.Join(data, "mini-qwen35/expected.json"))
	is(t, err, nil)
	is(t, json.Unmarshal(text, &file), nil)
	return slices.DeleteFunc(file.Cases, func(c recorded) bool { return len(c.Tools) > 0 })
}

func is(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got the error %v, want %v", err, kind)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func load(t *testing.T, path string, options ...LoadOption) *Model {
	t.Helper()
	model, err := CPU.LoadModel(path, append([]LoadOption{WithThreads(1)}, options...)...)
	is(t, err, nil)
	t.Cleanup(func() { is(t, model.Close(), nil) })
	return model
}

func ids(tokens []Token) (out []int32) {
	for _, token := range tokens {
		out = append(out, token.ID)
	}
	return out
}

func text(tokens []Token, reasoning bool) (out string) {
	for _, token := range tokens {
		if token.Reasoning == reasoning {
			out += token.Text
		}
	}
	return out
}

func TestBackends(t *testing.T) {
	equal(t, Backends(), []Backend{ROCm, CUDA, CPU})
	equal(t, CPU.Available(), true)
	is(t, Backend("metal").Check(), ErrInvalid)
	memory, err := CPU.Memory()
	is(t, err, nil)
	equal(t, memory.Free > 0 && memory.Used+memory.Free == memory.Total, true)
	if _, err = GetVRAMInfo(); !ROCm.Available() && !CUDA.Available() {
		is(t, err, ErrUnavailable)
		_, err = ROCm.LoadModel(tiny)
		is(t, err, ErrUnavailable)
		model, err := ROCm.LoadModel(tiny, WithGPULayers(0))
		is(t, err, nil)
		is(t, model.Close(), nil)
	}
}

func TestDiscoverModels(t *testing.T) {
	dir := t.TempDir()
	source, _ := filepath.Abs(mini)
	is(t, os.Symlink(source, filepath.Join(dir, "b.GGUF")), nil)
	is(t, os.WriteFile(filepath.Join(dir, "a.gguf"), []byte("broken"), 0o600), nil)
	models, err := DiscoverModels(dir)
	is(t, err, nil)
	if len(models) != 1 {
		t.Fatalf("found %+v", models)
	}
	found := models[0]
	file, _ := os.Stat(mini)
	equal(t, []any{found.Path, found.Architecture, found.Quantisation, found.QuantBits, found.QuantGroup, found.FileSize},
		[]any{filepath.Join(dir, "b.GGUF"), "qwen35", "Q8_0", 8, 32, file.Size()})
	_, err = DiscoverModels(filepath.Join(dir, "none"))
	is(t, err, ErrIO)
}

func TestLoadOptions(t *testing.T) {
	model := load(t, filepath.Join(data, "tiny/qwen35/model"), WithContextLen(100), WithParallelSlots(2))
	info := model.Info()
	equal(t, model.ModelType(), "qwen35")
	equal(t, []int{info.NumLayers, info.HiddenSize, info.VocabSize, info.ContextLen}, []int{3, 64, 320, 512})
	equal(t, []int{info.Loaded.ContextLen, info.Loaded.ParallelSlots, info.Loaded.Threads}, []int{100, 2, 1})

	_, err := CPU.LoadModel(tiny, WithContextLen(math.MaxInt))
	is(t, err, ErrLimit)
	_, err = CPU.LoadModel(tiny + "\x00.bak")
	is(t, err, ErrInvalid)
	_, err = CPU.LoadModel("none.gguf")
	is(t, err, ErrIO)
	equal(t, strings.Contains(err.Error(), "none.gguf"), true)
}

func loadChatModel(t *testing.T) *Model {
	t.Helper()
	path := os.Getenv("HERON_TEST_CHAT_MODEL")
	if path == "" {
		t.Skip("needs the miniature with its template, which `make test-go` provides")
	}
	return load(t, path)
}

func TestChatMatchesTransformers(t *testing.T) {
	model := loadChatModel(t)
	for _, want := range recordings(t) {
		var options []GenerateOption
		if want.Thinking {
			options = append(options, WithThinking())
		}
		tokens := slices.Collect(model.Chat(background, want.Messages, options...))
		is(t, model.Err(), nil)
		equal(t, ids(tokens), want.Tokens[:len(want.Tokens)-1])
		equal(t, text(tokens, false), want.Content)
		equal(t, text(tokens, true), want.Reasoning)
		metrics := model.Metrics()
		equal(t, []int{metrics.PromptTokens, metrics.GeneratedTokens}, []int{len(want.Prompt), len(tokens)})
		equal(t, metrics.PrefillTokensPerSec > 0 && metrics.DecodeTokensPerSec > 0, true)
		equal(t, metrics.PrefillDuration+metrics.DecodeDuration <= metrics.TotalDuration, true)
	}
}

// Programs compare messages with ==, and use them as keys.
var _ map[Message]Token

func TestGenerateOptions(t *testing.T) {
	model := load(t, mini)
	generate := func(prompt string, options ...GenerateOption) []Token {
		tokens := slices.Collect(model.Generate(background, prompt, options...))
		is(t, model.Err(), nil)
		return tokens
	}
	whole := generate(greeting, WithLogits())
	equal(t, text(whole, false), "Hello! How can I help?")
	var outcome Outcome
	equal(t, len(generate(endless, WithOutcome(&outcome))), 256)
	equal(t, outcome.CutOff, true)
	generate(greeting, WithOutcome(&outcome))
	equal(t, outcome.CutOff, false)
	equal(t, generate(greeting, WithMaxTokens(2)), whole[:2])
	equal(t, generate(greeting, WithStopTokens(whole[3].ID)), whole[:3])
	equal(t, text(generate(greeting, WithStopStrings("can")), false), "Hello! How ")
	equal(t, text(generate(greeting, WithStopStrings("help? No")), false), "Hello! How can I help?")

	hot := []GenerateOption{WithTemperature(100), WithSeed(1), WithMaxTokens(32)}
	equal(t, generate(greeting, hot...), generate(greeting, hot...))
	for _, narrowing := range []GenerateOption{WithTopK(1), WithTopP(1e-6), WithMinP(1)} {
		equal(t, generate(greeting, WithTemperature(100), narrowing), whole)
	}
	equal(t, generate(greeting, WithRepeatPenalty(100), WithMaxTokens(1))[0] != whole[0], true)

	generate("a", WithMaxTokens(1))
	short := model.Metrics().PromptTokens
	generate("a\x00a", WithMaxTokens(1))
	equal(t, model.Metrics().PromptTokens, short+2)
}

func TestErrors(t *testing.T) {
	model := load(t, tiny, WithContextLen(16))
	equal(t, slices.Collect(model.Generate(background, strings.Repeat("q z ", 20))), nil)
	is(t, model.Err(), ErrContextFull)
	for _, messages := range [][]Message{nil, {{"robot", "a"}}, {{"user", "\xff"}}} {
		equal(t, slices.Collect(model.Chat(background, messages)), nil)
		is(t, model.Err(), ErrInvalid)
	}
	equal(t, len(slices.Collect(model.Generate(background, "a", WithMaxTokens(1)))), 1)
	is(t, model.Err(), nil)
}

func TestBatchGenerate(t *testing.T) {
	model := load(t, tiny, WithContextLen(32), WithParallelSlots(2))
	prompts := []string{"one", "two", strings.Repeat("q z ", 40), "three", "four"}
	results, err := model.BatchGenerate(background, prompts, WithMaxTokens(6))
	is(t, err, nil)
	batch := model.Metrics()
	equal(t, batch.DecodeDuration > 0 && batch.PrefillDuration+batch.DecodeDuration <= batch.TotalDuration, true)
	var sum Metrics
	for i, prompt := range prompts {
		equal(t, results[i].Tokens, slices.Collect(model.Generate(background, prompt, WithMaxTokens(6))))
		equal(t, results[i].Err, model.Err())
		sum.PromptTokens += model.Metrics().PromptTokens
		sum.GeneratedTokens += model.Metrics().GeneratedTokens
	}
	is(t, results[2].Err, ErrContextFull)
	equal(t, []int{batch.PromptTokens, batch.GeneratedTokens}, []int{sum.PromptTokens, 4 * 6})

	results, err = model.BatchGenerate(background, nil)
	is(t, err, nil)
	equal(t, len(results), 0)
}

func TestClassify(t *testing.T) {
	model, want := load(t, mini), recordings(t)[0]
	results, err := model.Classify(background, []string{greeting, greeting + want.Content}, WithLogits())
	is(t, err, nil)
	equal(t, results[0].Token, Token{ID: want.Tokens[0], Text: "Hello"})
	equal(t, results[1].Token.ID, want.Tokens[len(want.Tokens)-1]) // a stop token is an answer too
	equal(t, len(results[0].Logits), model.Info().VocabSize)
	for key, logit := range want.FirstLogits {
		// Transformers ran the weights before they were rounded to 8 bits, which moves a logit by about a hundredth.
		if id, _ := strconv.Atoi(key); math.Abs(float64(results[0].Logits[id]-logit)) > 0.1 {
			t.Errorf("token %d has the logit %v, want %v", id, results[0].Logits[id], logit)
		}
	}
	results, err = model.Classify(background, []string{greeting})
	is(t, err, nil)
	equal(t, results[0].Logits, nil)
	_, err = model.Classify(background, []string{greeting, ""})
	is(t, err, ErrInvalid)
}

func TestStoppingEarly(t *testing.T) {
	model := load(t, mini)
	for range model.Generate(background, endless, WithMaxTokens(0)) {
		break
	}
	is(t, model.Err(), nil)
	equal(t, model.Metrics().GeneratedTokens, 1)

	ctx, cancel := context.WithCancel(background)
	defer cancel()
	for range model.Generate(ctx, endless, WithMaxTokens(0)) {
		cancel()
	}
	is(t, model.Err(), context.Canceled)
	equal(t, model.Metrics().GeneratedTokens, 1)
	_, err := model.Classify(ctx, []string{"a"})
	is(t, err, context.Canceled)
	results, err := model.BatchGenerate(ctx, []string{"a"})
	is(t, err, nil)
	equal(t, results, []BatchResult{{Err: context.Canceled}})

	for range model.Generate(background, endless, WithMaxTokens(0)) {
		is(t, model.Close(), nil)
	}
	is(t, model.Err(), ErrClosed)
	_, err = model.BatchGenerate(background, []string{"a"})
	is(t, err, ErrClosed)
}

func TestGoroutinesShareModels(t *testing.T) {
	models := []*Model{load(t, mini), load(t, tiny)}
	reply := func(ctx context.Context, i int) ([]Token, error) {
		var outcome Outcome
		tokens := slices.Collect(models[i%2].Generate(ctx, "abc", WithTemperature(1), WithSeed(uint64(1+i)),
			WithMaxTokens(16), WithOutcome(&outcome)))
		equal(t, outcome.Metrics.GeneratedTokens, len(tokens))
		return tokens, outcome.Err
	}
	alone := make([][]Token, 16)
	for i := range alone {
		alone[i], _ = reply(background, i)
	}

	// Each goroutine's second call races with a cancellation, and with closing.
	var group, undisturbed sync.WaitGroup
	undisturbed.Add(len(alone))
	for i := range alone {
		group.Add(1)
		go func() {
			defer group.Done()
			tokens, err := reply(background, i)
			equal(t, err, nil)
			equal(t, tokens, alone[i])
			undisturbed.Done()

			ctx, cancel := context.WithCancel(background)
			go cancel()
			tokens, err = reply(ctx, i)
			equal(t, err == nil || errors.Is(err, context.Canceled) || errors.Is(err, ErrClosed), true)
			equal(t, slices.Equal(tokens, alone[i][:len(tokens)]), true)
		}()
	}
	undisturbed.Wait()
	is(t, models[0].Close(), nil)
	group.Wait()
}
