package heron

// #include <heron.h>
import "C"

import (
	"context"
	"slices"
	"unsafe"
)

// WithPooling overrides how the model makes embeddings: "last", "mean" or "none".
func WithPooling(pooling string) LoadOption {
	return func(c *loadConfig) { c.pooling = pooling }
}

// WithDimensions makes Embed keep the first so many entries of each vector. The default, or 0, is all.
func WithDimensions(count int) GenerateOption {
	return func(c *generateConfig) { c.dimensions = count }
}

// Embed gives a unit vector for each text, reading them all at once. Of the options, only WithDimensions and
// WithOutcome count.
func (m *Model) Embed(ctx context.Context, texts []string, options ...GenerateOption) ([][]float32, error) {
	if len(texts) == 0 {
		return nil, nil
	}
	call := m.begin(ctx, options, func(c *call) error { return c.submitTexts(texts) })
	defer call.finish()
	vectors := make([][]float32, len(texts))
	for i := 0; call.err == nil && i < len(vectors); i++ {
		vectors[i], call.err = call.readVector()
	}
	if call.err != nil {
		return nil, call.err
	}
	return vectors, nil
}

func (c *call) submitTexts(texts []string) error {
	if c.config.dimensions < 0 {
		return libraryError{ErrInvalid, "the dimensions may not be negative"}
	}
	var args arguments
	defer args.free()
	inputs := array[C.heron_input](&args, len(texts))
	for i, text := range texts {
		inputs[i] = C.heron_input{size: C.sizeof_heron_input, text: args.text(text), text_length: C.size_t(len(text))}
	}
	request := C.heron_embed_request{
		size:        C.sizeof_heron_embed_request,
		inputs:      unsafe.SliceData(inputs),
		input_count: C.size_t(len(inputs)),
		dimensions:  C.size_t(c.config.dimensions),
	}

	c.model.closing.RLock()
	defer c.model.closing.RUnlock()
	if c.model.handle == nil {
		return ErrClosed
	}
	var cause C.heron_error
	var stream *C.heron_stream
	status := C.heron_embed(c.model.handle, &request, &stream, &cause)
	if status == C.HERON_OK {
		c.streams = []*C.heron_stream{stream}
	}
	return check(status, &cause)
}

func (c *call) readVector() ([]float32, error) {
	var cause C.heron_error
	piece := C.heron_piece{size: C.sizeof_heron_piece}
	status := C.heron_next(c.streams[0], &piece, &cause)
	if err := c.ctx.Err(); err != nil {
		return nil, err
	}
	return slices.Clone(unsafe.Slice((*float32)(unsafe.Pointer(piece.embedding)), piece.dimensions)), check(status, &cause)
}
