// Package contract tests what docs/guarantees.md promises, through the public API
// alone. It holds nothing but tests.
//
// Most run in simulated time against a store in memory, which each simulated
// process reaches through a link that the test can slow, hold or cut.
package contract
