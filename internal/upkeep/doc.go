// Package upkeep groups the background work that keeps a database small and quick. It has
// no code of its own.
//
//   - compaction joins runs. It is the code behind package compactor.
//   - collection deletes garbage. It is the code behind package gc.
//
// Each decides in a pure function of the manifest, in its plan.go, and acts in a thin one.
// The same code runs inside a writer and in a process of its own, and any number of either
// may run at once or be killed at any point. A compactor changes the database only by a
// commit under its role. A collector deletes only what no later commit can bring back.
package upkeep
