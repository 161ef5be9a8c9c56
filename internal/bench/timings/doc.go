// Package timings is a benchmark that follows one database through its life on a store,
// and prints how long each one-off step took: opening, cold reads, cloning, failover and so
// on. It works below a random prefix, which it erases.
//
//	go test ./internal/bench/timings -bench Life -benchtime 1x -store s3://bucket/scratch -records 10000000
//
// With -bench History and -puts, it measures what history stores, and how quickly a moment is reached.
package timings
