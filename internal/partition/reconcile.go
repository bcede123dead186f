package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gorm-idgen/idgen/strategies"
)

// reconcilePartitions reads the servers' partitions, and gives each the one that this client's list
// requires. It fails if their records contradict the list, or if no primary can be used.
//
// Partitions change in two passes, and any client can finish what another began:
//
//  1. Each server that needs a new partition is fenced, from the last in the list to the first, and
//     its counter is raised above those of all the others.
//  2. When none is left, each fenced server is opened with its new partition, above all the others.
//
// Because the first server is fenced last, a client with a shorter list that finds it fenced knows
// that the servers it cannot see are fenced too, and that its own counters are above theirs.
func (s *Set) reconcilePartitions(ctx context.Context, req strategies.Request) error {
	servers := s.primaries // in the order of their offsets
	if s.sentinel != nil {
		servers = append([]*Primary{s.sentinel}, servers...)
	}
	isLastCandidate := len(servers) == 1
	for range 2*len(servers) + 10 { // a read for each fence, and some for races
		cluster := s.readClusterState(ctx, req, servers, isLastCandidate)
		readErr := cluster.joinErrors()
		if err := cluster.planPartitions(s.Stride); err != nil {
			s.disablePrimaries()
			return fmt.Errorf("%w: %w", strategies.ErrMisconfigured, err)
		}
		if errors.Is(readErr, strategies.ErrMisconfigured) {
			s.disablePrimaries()
			return readErr
		}
		isUsable := cluster.enablePrimaries()
		switch {
		case readErr == nil && slices.ContainsFunc(cluster, primaryState.needsChange):
			if err := cluster.applyNextChange(ctx, req); err != nil {
				return err
			}
		case isUsable:
			s.shards.Store(req.Shards)
			return nil
		case isLastCandidate:
			return readErr
		default:
			isLastCandidate = true
		}
	}
	return ErrPartitionChanged
}

// disablePrimaries stops the use of every primary until a reconciliation succeeds.
func (s *Set) disablePrimaries() {
	for _, primary := range s.primaries {
		primary.partition.Store(nil)
	}
}

func (s *Set) readClusterState(ctx context.Context, req strategies.Request, servers []*Primary, isLastCandidate bool) clusterState {
	ctx, cancel := withAttemptTimeout(ctx, isLastCandidate)
	defer cancel()
	cluster := make(clusterState, len(servers))
	var reads sync.WaitGroup
	for i, server := range servers {
		cluster[i] = primaryState{primary: server, isSentinel: server == s.sentinel}
		state := &cluster[i]
		if server.health.inBackoff() && !isLastCandidate {
			state.err = errors.New("in backoff after a failure")
			continue
		}
		reads.Go(func() {
			state.State, state.err = server.store.Inspect(ctx, req)
			// A wrong setting starts no backoff, or the next read would skip it.
			if state.err != nil && !errors.Is(state.err, strategies.ErrMisconfigured) {
				server.health.recordFailure()
			}
		})
	}
	reads.Wait()
	return cluster
}
