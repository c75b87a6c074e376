package heron

type loadConfig struct {
	backend                                       Backend
	contextLen, gpuLayers, parallelSlots, threads int
	cpuExpertLayers                               int
	cacheDir, pooling                             string
}

// A LoadOption changes how a model is loaded.
type LoadOption func(*loadConfig)

// WithBackend chooses the kind of device. The default is Auto.
func WithBackend(backend Backend) LoadOption {
	return func(c *loadConfig) { c.backend = backend }
}

// WithContextLen bounds each request's prompt and reply. The default, or 0, is the smaller of the model's and 4096.
func WithContextLen(tokens int) LoadOption {
	return func(c *loadConfig) { c.contextLen = tokens }
}

// WithGPULayers puts the last so many layers on the GPU. The default, or -1, is all; 0 runs on the CPU.
func WithGPULayers(layers int) LoadOption {
	return func(c *loadConfig) { c.gpuLayers = layers }
}

// WithCPUExpertLayers leaves the routed experts of the first so many layers to the CPU, for a card that is too small.
func WithCPUExpertLayers(layers int) LoadOption {
	return func(c *loadConfig) { c.cpuExpertLayers = layers }
}

// WithParallelSlots is how many requests run at once, while the rest wait. The default, or 0, is 4. An encoder
// such as BERT always has 64.
func WithParallelSlots(slots int) LoadOption {
	return func(c *loadConfig) { c.parallelSlots = slots }
}

// WithThreads is how many threads compute. The default, or 0, is one for each physical core, within the
// cgroup's CPU quota.
func WithThreads(threads int) LoadOption {
	return func(c *loadConfig) { c.threads = threads }
}

// WithCacheDir keeps read prompts on disk for later runs.
func WithCacheDir(dir string) LoadOption {
	return func(c *loadConfig) { c.cacheDir = dir }
}

type generateConfig struct {
	maxTokens, topK, dimensions            int
	temperature, topP, minP, repeatPenalty float32
	seed                                   uint64
	stopTokens                             []int32
	stopStrings                            []string
	thinking, logits                       bool
	outcome                                *Outcome

	presencePenalty, frequencyPenalty float32
	parameters                        map[string]any
	jsonSchema                        string
	tools                             []Tool
	toolChoice                        ToolChoice
	singleToolCall                    bool
}

// A GenerateOption changes one call. Without any, it takes the likeliest token each time, up to 256 of them.
type GenerateOption func(*generateConfig)

func configure(options []GenerateOption) generateConfig {
	config := generateConfig{maxTokens: 256}
	for _, option := range options {
		option(&config)
	}
	return config
}

// WithMaxTokens bounds the reply, reasoning included. With 0, only the context does.
func WithMaxTokens(tokens int) GenerateOption {
	return func(c *generateConfig) { c.maxTokens = tokens }
}

// WithTemperature draws tokens at random; 0 takes the likeliest.
func WithTemperature(temperature float32) GenerateOption {
	return func(c *generateConfig) { c.temperature = temperature }
}

// WithTopK draws among the k likeliest tokens; 0 keeps all.
func WithTopK(k int) GenerateOption {
	return func(c *generateConfig) { c.topK = k }
}

// WithTopP draws among the likeliest tokens that make up this probability; 0 keeps all.
func WithTopP(p float32) GenerateOption {
	return func(c *generateConfig) { c.topP = p }
}

// WithMinP leaves out tokens below this share of the likeliest one's probability.
func WithMinP(p float32) GenerateOption {
	return func(c *generateConfig) { c.minP = p }
}

// WithRepeatPenalty discourages the tokens of prompt and reply; 0 and 1 do nothing.
func WithRepeatPenalty(penalty float32) GenerateOption {
	return func(c *generateConfig) { c.repeatPenalty = penalty }
}

// WithPresencePenalty subtracts this, from -2 to 2, from the logit of each token in the reply so far.
func WithPresencePenalty(penalty float32) GenerateOption {
	return func(c *generateConfig) { c.presencePenalty = penalty }
}

// WithFrequencyPenalty subtracts this, from -2 to 2, for each time that a token is in the reply so far.
func WithFrequencyPenalty(penalty float32) GenerateOption {
	return func(c *generateConfig) { c.frequencyPenalty = penalty }
}

// WithParameter sets any of the server's parameters by its JSON name, such as "repeat_last_n". It overrides the option
// for the same setting.
func WithParameter(name string, value any) GenerateOption {
	return func(c *generateConfig) {
		if c.parameters == nil {
			c.parameters = map[string]any{}
		}
		c.parameters[name] = value
	}
}

// WithJSONSchema makes the answer JSON that follows this schema, unless it is cut short. A schema that cannot be
// enforced is refused.
func WithJSONSchema(schema string) GenerateOption {
	return func(c *generateConfig) { c.jsonSchema = schema }
}

// WithSeed makes the draws repeatable, whatever else is running. The default, or 0, is a random seed.
func WithSeed(seed uint64) GenerateOption {
	return func(c *generateConfig) { c.seed = seed }
}

// WithStopTokens ends the reply at any of these, as at the model's own.
func WithStopTokens(ids ...int32) GenerateOption {
	return func(c *generateConfig) { c.stopTokens = ids }
}

// WithStopStrings ends the answer at any of these, and leaves it out of the text.
func WithStopStrings(texts ...string) GenerateOption {
	return func(c *generateConfig) { c.stopStrings = texts }
}

// WithThinking lets the model reason before Chat answers. That usually needs more than 256 tokens.
func WithThinking() GenerateOption {
	return func(c *generateConfig) { c.thinking = true }
}

// WithLogits makes Classify return every token's logit.
func WithLogits() GenerateOption {
	return func(c *generateConfig) { c.logits = true }
}

// WithOutcome stores this call's metrics and error as it ends, for goroutines that share a model.
func WithOutcome(outcome *Outcome) GenerateOption {
	return func(c *generateConfig) { c.outcome = outcome }
}
