// Package bench has no code. Its sub-packages are the slatebench command, whose flags
// are in cmd/slatebench, and parts of the comparison with Pebble in the module /bench.
//
// A run passes through them in this order:
//
//   - suite lists the workloads, and takes each through load, warm-up, measurement and audit.
//   - workload has the key-value workloads, and service those that model a whole service.
//   - dataset makes their rows, harness times their calls, and machine samples the computer.
//   - result is what a run measured, and its JSON file.
//   - report shows and compares results.
//
// timings is a separate program, for one-off steps such as opening and cloning.
//
// A new key-value workload is a line in workload.All, and any other an entry of
// suite.Catalog.
//
// # Invariants
//
//   - Every answer is checked, and a wrong one fails the run.
//   - A value follows from its row and version, so checking needs no copy of the data.
//   - Databases are opened only below a prefix with a random name, so a run cannot
//     overwrite or fence one of the user's.
//
// # Who owns what
//
// A suite.Suite owns that prefix and the databases in it, and erases them even after
// an interrupt. A workload only borrows its database, and waits for its own goroutines.
package bench
