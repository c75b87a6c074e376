package heron

// #include <heron.h>
import "C"

import "unsafe"

// A Tool is a function that the model may ask the program to run.
type Tool struct {
	Name, Description string
	Parameters        string // the JSON schema of its arguments, or empty
	Strict            bool   // holds its arguments to that schema, which otherwise the model is only shown
}

// A ToolCall is the model's request to run a tool. To answer it, give ChatTurns an assistant's Turn with the call, and
// then a tool's Turn with its ID.
type ToolCall struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"` // a JSON object
}

// A ToolChoice says whether the model must call a tool.
type ToolChoice int32

const (
	ToolsAuto     ToolChoice = C.HERON_TOOLS_AUTO
	ToolsNone     ToolChoice = C.HERON_TOOLS_NONE
	ToolsRequired ToolChoice = C.HERON_TOOLS_REQUIRED
)

// WithTools offers tools to a chat, which yields each whole call as a Token after the reply's last.
func WithTools(tools ...Tool) GenerateOption {
	return func(c *generateConfig) { c.tools = tools }
}

// WithToolChoice forbids or requires a call. By default the model decides.
func WithToolChoice(choice ToolChoice) GenerateOption {
	return func(c *generateConfig) { c.toolChoice = choice }
}

// WithSingleToolCall ends the reply after its first call.
func WithSingleToolCall() GenerateOption {
	return func(c *generateConfig) { c.singleToolCall = true }
}

func (a *arguments) tools(tools []Tool) (*C.heron_tool, C.size_t) {
	copied := array[C.heron_tool](a, len(tools))
	for i, tool := range tools {
		copied[i] = C.heron_tool{
			size:        C.sizeof_heron_tool,
			name:        a.name(tool.Name),
			description: a.optionalName(tool.Description),
			parameters:  a.optionalName(tool.Parameters),
		}
		if tool.Strict {
			copied[i].is_strict = 1
		}
	}
	return unsafe.SliceData(copied), C.size_t(len(copied))
}

func (a *arguments) toolCalls(calls []ToolCall) (*C.heron_tool_call, C.size_t) {
	if len(calls) == 0 {
		return nil, 0
	}
	copied := array[C.heron_tool_call](a, len(calls))
	for i, call := range calls {
		copied[i] = C.heron_tool_call{
			size:      C.sizeof_heron_tool_call,
			id:        a.optionalName(call.ID),
			name:      a.name(call.Name),
			arguments: a.optionalName(call.Arguments),
		}
	}
	return unsafe.SliceData(copied), C.size_t(len(copied))
}

func toolCallOf(call *C.heron_tool_call) *ToolCall {
	if call == nil {
		return nil
	}
	return &ToolCall{C.GoString(call.id), C.GoString(call.name), C.GoString(call.arguments)}
}
