// Package heron runs language models in process, through libheron.
//
//	model, err := heron.LoadModel("model.gguf")
//	if err != nil {
//		return err
//	}
//	defer model.Close()
//	for token := range model.Chat(ctx, []heron.Message{{Role: "user", Content: "Hello"}}) {
//		fmt.Print(token.Text)
//	}
//	return model.Err()
//
// It needs cgo, and finds the library with pkg-config. The build tag heron_static links it statically.
// Everything here may be used from several goroutines at once.
package heron
