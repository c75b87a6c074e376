package heron

// #include <heron.h>
import "C"

import (
	"math"
	"time"
)

// Outcome is how one call ended.
type Outcome struct {
	Metrics Metrics
	Err     error
	CutOff  bool // a reply ran into its limit of tokens, or the end of the context
}

// Metrics are one call's counts and timings. For a batch, the counts are sums.
type Metrics struct {
	PromptTokens    int
	CachedTokens    int // of the prompts, not computed again
	GeneratedTokens int // that the caller was given

	PrefillDuration time.Duration
	DecodeDuration  time.Duration
	TotalDuration   time.Duration // as the caller saw it, with any wait for a slot

	PrefillTokensPerSec float64 // of those that were not cached
	DecodeTokensPerSec  float64 // of those after each reply's first, which the prefill gives
}

// A batch's replies overlap, so the time in which any ran is shared between the two phases as their own times are.
func measure(summaries []C.heron_summary) Metrics {
	var metrics Metrics
	var prefill, decode, end float64
	start := math.Inf(1)
	computed, decoded := 0, 0
	for _, summary := range summaries {
		metrics.PromptTokens += int(summary.prompt_tokens)
		metrics.CachedTokens += int(summary.cached_tokens)
		if summary.reply_tokens == 0 {
			continue
		}
		computed += int(summary.prompt_tokens - summary.cached_tokens)
		decoded += int(summary.reply_tokens) - 1
		prefill += float64(summary.prompt_seconds)
		decode += float64(summary.reply_seconds)
		start = min(start, float64(summary.queue_seconds))
		end = max(end, float64(summary.queue_seconds+summary.prompt_seconds+summary.reply_seconds))
	}
	if prefill == 0 {
		return metrics
	}
	scale := min(1, (end-start)/(prefill+decode))
	metrics.PrefillDuration = time.Duration(scale * prefill * float64(time.Second))
	metrics.DecodeDuration = time.Duration(scale * decode * float64(time.Second))
	metrics.PrefillTokensPerSec = float64(computed) / (scale * prefill)
	if decode > 0 {
		metrics.DecodeTokensPerSec = float64(decoded) / (scale * decode)
	}
	return metrics
}
