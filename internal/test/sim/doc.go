// Package sim holds the tests that attack the contract as a whole. They use the
// real engine through its public API.
//
//   - TestSimulation runs writers, readers, feeds, compactors, collectors and
//     tools against one faulty store, in simulated time, and then checks all that
//     they saw.
//   - TestCrashAtEveryRequest stops one scripted life at each request in turn.
//   - TestFreezeAtEveryRequest freezes each kind of process likewise, while the
//     database moves on.
//   - TestRealKills kills and freezes real processes, on a folder and on MinIO.
//
// By default they run a quick share. This runs them at full size:
//
//	go test ./internal/test/sim -timeout 1h -seeds 10000 -kills 500
//
// A seed fixes the options and every actor's draws, but not the order in which Go
// runs goroutines, so it may take several tries to repeat a failure:
//
//	go test ./internal/test/sim -run Simulation -first 17 -seeds 1 -count 100 -failfast
package sim
