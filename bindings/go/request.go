package heron

// #include <heron.h>
import "C"

import (
	"encoding/json"
	"unsafe"
)

type input struct {
	isChat   bool
	prompt   string
	messages []Turn
}

func rawInputs(prompts []string) []input {
	inputs := make([]input, len(prompts))
	for i, prompt := range prompts {
		inputs[i].prompt = prompt
	}
	return inputs
}

func (a *arguments) parameters(values map[string]any) *C.char {
	if values == nil {
		return nil
	}
	text, err := json.Marshal(values)
	if err != nil {
		a.err = libraryError{ErrInvalid, "parameters: " + err.Error()}
	}
	return a.text(string(text))
}

// settings is a request that lacks only its input.
func (a *arguments) settings(config generateConfig, classifies bool) C.heron_request {
	stopTokens := array[C.int32_t](a, len(config.stopTokens))
	for i, id := range config.stopTokens {
		stopTokens[i] = C.int32_t(id)
	}
	stopStrings := array[*C.char](a, len(config.stopStrings))
	for i, text := range config.stopStrings {
		stopStrings[i] = a.name(text)
	}
	request := C.heron_request{
		size:              C.sizeof_heron_request,
		max_tokens:        narrow(config.maxTokens),
		thinking:          C.HERON_THINKING_OFF,
		temperature:       C.float(config.temperature),
		top_k:             narrow(config.topK),
		top_p:             C.float(config.topP),
		min_p:             C.float(config.minP),
		repeat_penalty:    C.float(config.repeatPenalty),
		seed:              C.uint64_t(config.seed),
		stop_tokens:       unsafe.SliceData(stopTokens),
		stop_token_count:  C.size_t(len(stopTokens)),
		stop_strings:      unsafe.SliceData(stopStrings),
		stop_string_count: C.size_t(len(stopStrings)),
		presence_penalty:  C.float(config.presencePenalty),
		frequency_penalty: C.float(config.frequencyPenalty),
		parameters:        a.parameters(config.parameters),
		json_schema:       a.optionalName(config.jsonSchema),
		tool_choice:       C.int32_t(config.toolChoice),
	}
	request.tools, request.tool_count = a.tools(config.tools)
	if config.singleToolCall {
		request.single_tool_call = 1
	}
	if config.thinking {
		request.thinking = C.HERON_THINKING_ON
	}
	if config.logits && classifies {
		request.wants_logits = 1
	}
	return request
}

func (a *arguments) request(settings C.heron_request, in input) C.heron_request {
	if !in.isChat {
		settings.prompt, settings.prompt_length = a.text(in.prompt), C.size_t(len(in.prompt))
		return settings
	}
	messages := array[C.heron_message](a, len(in.messages))
	for i, message := range in.messages {
		messages[i] = C.heron_message{
			size:           C.sizeof_heron_message,
			role:           a.name(message.Role),
			content:        a.text(message.Content),
			content_length: C.size_t(len(message.Content)),
			reasoning:      a.optionalName(message.Reasoning),
			tool_call_id:   a.optionalName(message.ToolCallID),
		}
		messages[i].tool_calls, messages[i].tool_call_count = a.toolCalls(message.ToolCalls)
	}
	settings.messages, settings.message_count = unsafe.SliceData(messages), C.size_t(len(messages))
	return settings
}
