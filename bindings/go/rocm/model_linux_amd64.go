package rocm

import (
	"context"
	"iter"
	"strings"
	"time"

	inference "forge.lthn.ai/core/go-inference"
	"heron"
)

type model struct {
	inner *heron.Model
}

var _ inference.TextModel = model{}

func (m model) ModelType() string { return m.inner.ModelType() }
func (m model) Err() error        { return m.inner.Err() }
func (m model) Close() error      { return m.inner.Close() }

func translate(options []inference.GenerateOption) []heron.GenerateOption {
	config := inference.ApplyGenerateOpts(options)
	translated := []heron.GenerateOption{
		heron.WithMaxTokens(config.MaxTokens),
		heron.WithTemperature(config.Temperature),
		heron.WithTopK(config.TopK),
		heron.WithTopP(config.TopP),
		heron.WithStopTokens(config.StopTokens...),
		heron.WithRepeatPenalty(config.RepeatPenalty),
	}
	if config.ReturnLogits {
		translated = append(translated, heron.WithLogits())
	}
	return translated
}

// go-rocm sends text as JSON, which mends invalid UTF-8, so its callers may rely on that.
func mend(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}

func mendAll(texts []string) []string {
	mended := make([]string, len(texts))
	for i, text := range texts {
		mended[i] = mend(text)
	}
	return mended
}

func plain(token heron.Token) inference.Token {
	return inference.Token{ID: token.ID, Text: token.Text}
}

// An inference.Token cannot say that it is reasoning, so that is left out.
func answer(tokens iter.Seq[heron.Token]) iter.Seq[inference.Token] {
	return func(yield func(inference.Token) bool) {
		for token := range tokens {
			if !token.Reasoning && !yield(plain(token)) {
				return
			}
		}
	}
}

func (m model) Generate(ctx context.Context, prompt string, options ...inference.GenerateOption) iter.Seq[inference.Token] {
	return answer(m.inner.Generate(ctx, mend(prompt), translate(options)...))
}

func (m model) Chat(ctx context.Context, messages []inference.Message, options ...inference.GenerateOption) iter.Seq[inference.Token] {
	chat := make([]heron.Message, len(messages))
	for i, message := range messages {
		chat[i] = heron.Message{Role: message.Role, Content: mend(message.Content)}
	}
	return answer(m.inner.Chat(ctx, chat, translate(options)...))
}

func (m model) Classify(ctx context.Context, prompts []string, options ...inference.GenerateOption) ([]inference.ClassifyResult, error) {
	found, err := m.inner.Classify(ctx, mendAll(prompts), translate(options)...)
	var results []inference.ClassifyResult
	for _, result := range found {
		results = append(results, inference.ClassifyResult{Token: plain(result.Token), Logits: result.Logits})
	}
	return results, err
}

func (m model) BatchGenerate(ctx context.Context, prompts []string, options ...inference.GenerateOption) ([]inference.BatchResult, error) {
	replies, err := m.inner.BatchGenerate(ctx, mendAll(prompts), translate(options)...)
	var results []inference.BatchResult
	for _, reply := range replies {
		result := inference.BatchResult{Err: reply.Err}
		for _, token := range reply.Tokens {
			result.Tokens = append(result.Tokens, plain(token))
		}
		results = append(results, result)
	}
	return results, err
}

func (m model) Info() inference.ModelInfo {
	info := m.inner.Info()
	return inference.ModelInfo{
		Architecture: info.Architecture,
		VocabSize:    info.VocabSize,
		NumLayers:    info.NumLayers,
		HiddenSize:   info.HiddenSize,
		QuantBits:    info.QuantBits,
		QuantGroup:   info.QuantGroup,
	}
}

func rate(tokens int, duration time.Duration) float64 {
	if duration <= 0 {
		return 0
	}
	return float64(tokens) / duration.Seconds()
}

// The rates are as go-inference defines them. Memory is reserved at load, so its peak is what is active.
func (m model) Metrics() inference.GenerateMetrics {
	metrics, reserved := m.inner.Metrics(), m.inner.Info().Loaded.GPUBytes
	return inference.GenerateMetrics{
		PromptTokens:        metrics.PromptTokens,
		GeneratedTokens:     metrics.GeneratedTokens,
		PrefillDuration:     metrics.PrefillDuration,
		DecodeDuration:      metrics.DecodeDuration,
		TotalDuration:       metrics.TotalDuration,
		PrefillTokensPerSec: rate(metrics.PromptTokens, metrics.PrefillDuration),
		DecodeTokensPerSec:  rate(metrics.GeneratedTokens, metrics.DecodeDuration),
		PeakMemoryBytes:     reserved,
		ActiveMemoryBytes:   reserved,
	}
}
