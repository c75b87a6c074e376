package heron

// #include <heron.h>
import "C"

import (
	"context"
	"slices"
	"time"
	"unsafe"
)

// A call is the streams of one Generate, Chat, BatchGenerate, Classify or Embed.
type call struct {
	model      *Model
	ctx        context.Context
	config     generateConfig
	classifies bool
	began      time.Time

	streams      []*C.heron_stream
	stopWatching func() // once it returns, the context's goroutine will not touch the streams
	delivered    int
	err          error
}

func (m *Model) start(ctx context.Context, inputs []input, options []GenerateOption, classifies bool) *call {
	return m.begin(ctx, options, func(c *call) error {
		c.classifies = classifies
		return c.submit(inputs)
	})
}

// begin leaves a failure in the call's err. Finish the call either way.
func (m *Model) begin(ctx context.Context, options []GenerateOption, submit func(*call) error) *call {
	c := &call{model: m, ctx: ctx, config: configure(options), began: time.Now()}
	if c.err = ctx.Err(); c.err == nil {
		c.err = submit(c)
	}
	cancelled := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		c.cancel()
		close(cancelled)
	})
	c.stopWatching = func() {
		if !stop() {
			<-cancelled
		}
	}
	return c
}

func (c *call) submit(inputs []input) error {
	var args arguments
	defer args.free()
	settings := args.settings(c.config, c.classifies)
	requests := array[C.heron_request](&args, len(inputs))
	for i, in := range inputs {
		requests[i] = args.request(settings, in)
	}
	if args.err != nil {
		return args.err
	}

	c.model.closing.RLock()
	defer c.model.closing.RUnlock()
	if c.model.handle == nil {
		return ErrClosed
	}
	streams := make([]*C.heron_stream, len(inputs))
	first, count := unsafe.SliceData(requests), C.size_t(len(requests))
	var cause C.heron_error
	var status C.heron_status
	if c.classifies {
		status = C.heron_classify(c.model.handle, first, count, unsafe.SliceData(streams), &cause)
	} else {
		status = C.heron_generate_batch(c.model.handle, first, count, unsafe.SliceData(streams), &cause)
	}
	if status == C.HERON_OK {
		c.streams = streams
	}
	return check(status, &cause)
}

func (c *call) cancel() {
	for _, stream := range c.streams {
		C.heron_cancel(stream)
	}
}

// read hands one stream's tokens to take, until that returns false.
func (c *call) read(index int, take func(token Token, logits []float32) bool) error {
	var cause C.heron_error
	piece := C.heron_piece{size: C.sizeof_heron_piece}
	for {
		status := C.heron_next(c.streams[index], &piece, &cause)
		if status != C.HERON_END && c.ctx.Err() != nil {
			return c.ctx.Err()
		}
		if status != C.HERON_OK {
			return check(status, &cause)
		}
		// A stop token has text only if some was held back, and that must not be lost.
		if piece.is_stop_token != 0 && piece.text_length == 0 && !c.classifies {
			continue
		}
		token := Token{
			ID:        int32(piece.token),
			Text:      C.GoStringN(piece.text, C.int(piece.text_length)),
			Reasoning: piece.kind == C.HERON_PIECE_REASONING,
			ToolCall:  toolCallOf(piece.tool_call),
		}
		logits := unsafe.Slice((*float32)(unsafe.Pointer(piece.logits)), piece.logit_count)
		if token.ToolCall == nil {
			c.delivered++
		}
		if !take(token, slices.Clone(logits)) {
			return nil
		}
	}
}

// finish stops what is still running, frees the streams, and records the outcome.
func (c *call) finish() {
	c.stopWatching()
	c.cancel()
	summaries := make([]C.heron_summary, len(c.streams))
	for i, stream := range c.streams {
		summaries[i].size = C.sizeof_heron_summary
		C.heron_get_summary(stream, &summaries[i], nil)
		C.heron_stream_free(stream)
	}
	cutOff := !c.classifies && slices.ContainsFunc(summaries, func(summary C.heron_summary) bool {
		return summary.finish == C.HERON_FINISH_LENGTH
	})
	outcome := &Outcome{measure(summaries), c.err, cutOff}
	outcome.Metrics.GeneratedTokens = c.delivered
	outcome.Metrics.TotalDuration = time.Since(c.began)
	c.model.last.Store(outcome)
	if c.config.outcome != nil {
		*c.config.outcome = *outcome
	}
}
