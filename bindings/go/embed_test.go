package heron

import (
	"context"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

var embedding = filepath.Join(data, "embedding/model.gguf")

func assertPointsAlong(t *testing.T, got []float32, direction []float64) {
	t.Helper()
	equal(t, len(got), len(direction))
	var length, distance float64
	for _, value := range direction {
		length = math.Hypot(length, value)
	}
	for i, value := range direction {
		distance = math.Hypot(distance, float64(got[i])-value/length)
	}
	if !(distance < 1e-4) {
		t.Errorf("the vector is %g from transformers'", distance)
	}
}

func TestEmbedAsTransformers(t *testing.T) {
	var cases []struct {
		Text       string
		Tokens     []int32
		Last, Mean []float64
	}
	file, err := os.ReadFile(filepath.Join(data, "embedding/vectors.json"))
	is(t, err, nil)
	is(t, json.Unmarshal(file, &cases), nil)
	var texts []string
	tokens := 0
	for _, c := range cases {
		texts = append(texts, c.Text)
		tokens += len(c.Tokens)
	}
	model := load(t, embedding)
	equal(t, model.Info().Pooling, "last")
	last, err := model.Embed(background, texts)
	is(t, err, nil)
	equal(t, model.Metrics().PromptTokens, tokens)
	mean, err := load(t, embedding, WithPooling("mean")).Embed(background, texts, WithDimensions(20))
	is(t, err, nil)
	for i, c := range cases {
		assertPointsAlong(t, last[i], c.Last)
		assertPointsAlong(t, mean[i], c.Mean[:20])
	}
}

func TestEmbedFails(t *testing.T) {
	_, err := load(t, tiny).Embed(background, []string{"a"})
	is(t, err, ErrUnsupported)
	model := load(t, embedding, WithContextLen(64), WithPooling("mean"))
	_, err = model.Embed(background, []string{"a"}, WithDimensions(-1))
	is(t, err, ErrInvalid)
	_, err = model.Embed(background, []string{"a", string(make([]byte, 64))})
	is(t, err, ErrContextFull)
	ctx, cancel := context.WithTimeout(background, 10*time.Millisecond)
	defer cancel()
	_, err = model.Embed(ctx, slices.Repeat([]string{string(make([]byte, 60))}, 10000))
	is(t, err, context.DeadlineExceeded)
	is(t, model.Close(), nil)
	_, err = model.Embed(background, []string{"a"})
	is(t, err, ErrClosed)
}
