package heron

// #include <heron.h>
import "C"

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
)

// A Model is a loaded model. Calls that overlap share its steps, and each gets the tokens that it would alone.
type Model struct {
	info ModelInfo
	last atomic.Pointer[Outcome]

	closing sync.RWMutex // read-locked only while a call starts, since streams outlive their model
	handle  *C.heron_model
}

// A Message is one turn of a chat. A special token that is spelt out in its content stays text.
type Message struct {
	Role    string `json:"role"` // "system", "user", "assistant" or "tool"
	Content string `json:"content"`
}

// A Turn is a Message that may also hold reasoning, tool calls or a tool's result.
type Turn struct {
	Role    string `json:"role"`
	Content string `json:"content"`

	Reasoning  string     `json:"reasoning_content,omitempty"` // an assistant's; the template decides whether it is shown
	ToolCalls  []ToolCall `json:"tool_calls,omitempty"`        // an assistant's
	ToolCallID string     `json:"tool_call_id,omitempty"`      // a tool's: the call that it answers
}

// A Token is one token of a reply, or one of its tool calls.
type Token struct {
	ID        int32
	Text      string // whole characters; empty for a marker, or if it is held back to come with a later token
	Reasoning bool
	ToolCall  *ToolCall // if set, this is a whole call, and has no ID or Text
}

// ClassifyResult is what follows one prompt.
type ClassifyResult struct {
	Token  Token
	Logits []float32 // with WithLogits: one for each of VocabSize
}

// BatchResult is one prompt's reply, as far as it came.
type BatchResult struct {
	Tokens []Token
	Err    error
}

// LoadModel loads a GGUF file or a Hugging Face folder. Close the model to release it.
func LoadModel(path string, options ...LoadOption) (*Model, error) {
	config := loadConfig{gpuLayers: -1}
	for _, option := range options {
		option(&config)
	}
	if config.gpuLayers == 0 {
		config.backend = CPU
	}
	var args arguments
	defer args.free()
	name := args.name(path)
	settings := C.heron_load_options{
		size:           C.sizeof_heron_load_options,
		backend:        args.optionalName(config.backend.Name()),
		context_length: narrow(config.contextLen),
		gpu_layers:     narrow(config.gpuLayers),
		parallel_slots: narrow(config.parallelSlots),
		threads:        narrow(config.threads),
		cache_folder:   args.optionalName(config.cacheDir),
		pooling:        args.optionalName(config.pooling),

		cpu_expert_layers: C.size_t(max(config.cpuExpertLayers, 0)),
	}
	if args.err != nil {
		return nil, args.err
	}
	var cause C.heron_error
	var handle *C.heron_model
	if err := check(C.heron_load(name, &settings, &handle, &cause), &cause); err != nil {
		return nil, err
	}
	info := C.heron_model_info{size: C.sizeof_heron_model_info}
	C.heron_get_info(handle, &info, nil)
	model := &Model{info: modelInfo(path, &info), handle: handle}
	model.last.Store(&Outcome{})
	return model, nil
}

// Close releases the model. Calls that are running, and later ones, end with ErrClosed. It may be called again.
func (m *Model) Close() error {
	m.closing.Lock()
	defer m.closing.Unlock()
	C.heron_close(m.handle)
	m.handle = nil
	return nil
}

// Info describes the model.
func (m *Model) Info() ModelInfo {
	return m.info
}

// ModelType is the architecture's name.
func (m *Model) ModelType() string {
	return m.info.Architecture
}

// Metrics are those of the call that ended last.
func (m *Model) Metrics() Metrics {
	return m.last.Load().Metrics
}

// Err is why the call that ended last did so early, or nil. Leaving a loop over tokens is no error.
func (m *Model) Err() error {
	return m.last.Load().Err
}

// Generate continues a raw prompt. It yields every token but the stop token that ends the reply; see Err afterwards.
func (m *Model) Generate(ctx context.Context, prompt string, options ...GenerateOption) iter.Seq[Token] {
	return m.stream(ctx, input{prompt: prompt}, options)
}

// Chat is Generate through the model's chat template. Thinking is off without WithThinking.
func (m *Model) Chat(ctx context.Context, messages []Message, options ...GenerateOption) iter.Seq[Token] {
	turns := make([]Turn, len(messages))
	for i, message := range messages {
		turns[i] = Turn{Role: message.Role, Content: message.Content}
	}
	return m.ChatTurns(ctx, turns, options...)
}

// ChatTurns is Chat for a conversation with reasoning or tool calls in it.
func (m *Model) ChatTurns(ctx context.Context, turns []Turn, options ...GenerateOption) iter.Seq[Token] {
	return m.stream(ctx, input{isChat: true, messages: turns}, options)
}

func (m *Model) stream(ctx context.Context, in input, options []GenerateOption) iter.Seq[Token] {
	return func(yield func(Token) bool) {
		call := m.start(ctx, []input{in}, options, false)
		defer call.finish()
		if call.err == nil {
			call.err = call.read(0, func(token Token, _ []float32) bool { return yield(token) })
		}
	}
}

// BatchGenerate runs Generate for all prompts at once. It fails only if the batch is refused: a context that has
// ended is each prompt's own error.
func (m *Model) BatchGenerate(ctx context.Context, prompts []string, options ...GenerateOption) ([]BatchResult, error) {
	call := m.start(ctx, rawInputs(prompts), options, false)
	defer call.finish()
	if call.err != nil && call.err == ctx.Err() {
		return slices.Repeat([]BatchResult{{Err: call.err}}, len(prompts)), nil
	}
	if call.err != nil {
		return nil, call.err
	}
	results := make([]BatchResult, len(prompts))
	for i := range results {
		result := &results[i]
		result.Err = call.read(i, func(token Token, _ []float32) bool {
			result.Tokens = append(result.Tokens, token)
			return true
		})
	}
	return results, nil
}

// Classify gives the token that follows each raw prompt, reading them all at once.
func (m *Model) Classify(ctx context.Context, prompts []string, options ...GenerateOption) ([]ClassifyResult, error) {
	call := m.start(ctx, rawInputs(prompts), options, true)
	defer call.finish()
	results := make([]ClassifyResult, len(prompts))
	for i := 0; call.err == nil && i < len(results); i++ {
		err := call.read(i, func(token Token, logits []float32) bool {
			results[i] = ClassifyResult{token, logits}
			return true
		})
		if err != nil {
			call.err = fmt.Errorf("prompt %d: %w", i, err)
		}
	}
	if call.err != nil {
		return nil, call.err
	}
	return results, nil
}
