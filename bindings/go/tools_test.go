package heron

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

type function struct {
	Name, Description     string
	Parameters, Arguments json.RawMessage
}

// A conversation with tools, in the shape that chat templates take.
type recordedWithTools struct {
	Messages []struct {
		Role, Content string
		Reasoning     string                        `json:"reasoning_content"`
		Calls         []struct{ Function function } `json:"tool_calls"`
	}
	Tools    []struct{ Function function }
	Thinking bool       `json:"enable_thinking"`
	Prompt   []int32    `json:"prompt_tokens"`
	Calls    []function `json:"tool_calls"`
	Tokens   []int32
}

func parsed(t *testing.T, text []byte) (value any) {
	t.Helper()
	is(t, json.Unmarshal(text, &value), nil)
	return value
}

func TestToolCallsAsInTransformers(t *testing.T) {
	var file struct{ Cases []recordedWithTools }
	text, err := os.ReadFile(filepath.Join(data, "mini-qwen35/expected.json"))
	is(t, err, nil)
	is(t, json.Unmarshal(text, &file), nil)
	model, called := loadChatModel(t), 0
	for _, want := range file.Cases {
		var tools []Tool
		for _, tool := range want.Tools {
			f := tool.Function
			tools = append(tools, Tool{Name: f.Name, Description: f.Description, Parameters: string(f.Parameters)})
		}
		var messages []Turn
		for _, m := range want.Messages {
			message := Turn{Role: m.Role, Content: m.Content, Reasoning: m.Reasoning}
			for _, call := range m.Calls {
				f := call.Function
				message.ToolCalls = append(message.ToolCalls, ToolCall{Name: f.Name, Arguments: string(f.Arguments)})
			}
			messages = append(messages, message)
		}
		options := []GenerateOption{WithTools(tools...)}
		if want.Thinking {
			options = append(options, WithThinking())
		}
		reply := slices.Collect(model.ChatTurns(background, messages, options...))
		is(t, model.Err(), nil)
		tokens, calls := reply[:len(reply)-len(want.Calls)], reply[len(reply)-len(want.Calls):]
		equal(t, ids(tokens), want.Tokens[:len(want.Tokens)-1])
		equal(t, model.Metrics().PromptTokens, len(want.Prompt))
		equal(t, model.Metrics().GeneratedTokens, len(tokens))
		for i, token := range calls {
			equal(t, token.ToolCall.Name, want.Calls[i].Name)
			equal(t, parsed(t, []byte(token.ToolCall.Arguments)), parsed(t, want.Calls[i].Arguments))
			called++
		}
	}
	equal(t, called > 0, true)
}

func TestARequiredCall(t *testing.T) {
	model := loadChatModel(t)
	tool := Tool{Name: "ping", Parameters: `{"type": "object", "additionalProperties": false}`, Strict: true}
	reply := slices.Collect(model.Chat(background, []Message{{Role: "user", Content: "Hello"}},
		WithTools(tool), WithToolChoice(ToolsRequired), WithSingleToolCall()))
	is(t, model.Err(), nil)
	call := reply[len(reply)-1].ToolCall
	equal(t, []string{call.Name, call.Arguments}, []string{"ping", "{}"})
}

func TestSchemasPenaltiesAndParameters(t *testing.T) {
	model := load(t, tiny)
	generate := func(options ...GenerateOption) []Token {
		return slices.Collect(model.Generate(background, "abc", append(options, WithMaxTokens(48))...))
	}
	answer := ""
	for _, token := range generate(WithJSONSchema(`{"const": [1]}`)) {
		answer += token.Text
	}
	equal(t, parsed(t, []byte(answer)), any([]any{1.0}))

	plain := generate()
	for name, option := range map[string]GenerateOption{
		"presence_penalty": WithPresencePenalty(-2), "frequency_penalty": WithFrequencyPenalty(-2),
	} {
		penalised := generate(option)
		equal(t, slices.Equal(penalised, plain), false)
		equal(t, generate(WithParameter(name, -2)), penalised)
	}

	generate(WithParameter("top_q", 1))
	is(t, model.Err(), ErrUnsupported)
	generate(WithParameter("top_p", math.NaN()))
	is(t, model.Err(), ErrInvalid)
}
