// Answers one question: go run . model.gguf "What is the capital of France?"
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"heron"
)

func answer(path, question string) error {
	model, err := heron.LoadModel(path)
	if err != nil {
		return err
	}
	defer model.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	for token := range model.Chat(ctx, []heron.Message{{Role: "user", Content: question}}) {
		fmt.Print(token.Text)
	}
	metrics := model.Metrics()
	fmt.Printf("\n[%d tokens in %.2f s]\n", metrics.GeneratedTokens, metrics.TotalDuration.Seconds())
	return model.Err()
}

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintf(os.Stderr, "usage: %s MODEL QUESTION\n", os.Args[0])
		os.Exit(2)
	}
	if err := answer(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
