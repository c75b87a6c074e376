module heron/rocm

go 1.26.0

require (
	forge.lthn.ai/core/go-inference v0.0.0-20260317083052-520fd5455b96
	heron v0.0.0
)

replace heron => ../
