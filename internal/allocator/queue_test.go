package allocator

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/strategies"
)

// A batchStore holds any number of counters, and records its round trips.
type batchStore struct {
	sequence    *Sequence
	hasBatching bool
	delay       time.Duration // which ignores the context
	// hook, unless nil, can change the result for a counter.
	hook func(index int, result *backend.Result)

	mu                              sync.Mutex
	batchSizes                      []int
	inFlightCount, maxInFlightCount int
}

type batchCounter struct {
	*batchStore
	index int
	value int64
}

func newBatchStore(t *testing.T) *batchStore {
	return &batchStore{sequence: newSequence(t, strategies.Source{}, nil), hasBatching: true, delay: time.Millisecond}
}

func (s *batchStore) ReserveBatch(_ context.Context, requests []backend.CounterRequest) []backend.Result {
	s.mu.Lock()
	s.batchSizes = append(s.batchSizes, len(requests))
	s.inFlightCount++
	s.maxInFlightCount = max(s.maxInFlightCount, s.inFlightCount)
	s.mu.Unlock()
	time.Sleep(s.delay)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFlightCount--
	results := make([]backend.Result, len(requests))
	for i, request := range requests {
		counter, _ := request.Counter.(*batchCounter)
		results[i].Block = Block{First: max(counter.value, request.Floor) + 1, Count: request.Count}
		counter.value = results[i].Block.Last()
		if s.hook != nil {
			s.hook(counter.index, &results[i])
		}
	}
	return results
}

// newDemands returns a demand for two keys on each of count counters. Counter i starts above 1000*i.
func (s *batchStore) newDemands(t *testing.T, count int, step int64) []Demand {
	demands := make([]Demand, count)
	for i := range demands {
		counter, err := s.sequence.GetCounter(strconv.Itoa(i), func() (strategies.Source, Scanner, error) {
			stored := &batchCounter{s, i, 1000 * int64(i)}
			source := strategies.Source{Reserve: func(ctx context.Context, req strategies.Request) (Block, error) {
				result := s.ReserveBatch(ctx, []backend.CounterRequest{{Counter: stored, Request: req}})[0]
				return result.Block, result.Err
			}}
			if s.hasBatching {
				source.Backend = &backend.Backend{Batch: stored}
			}
			return source, nil, nil
		})
		assert.NoError(t, err)
		demands[i] = Demand{counter.GetAllocator(Spec{Step: step}, math.MaxInt64), make([]int64, 2)}
	}
	return demands
}

func TestFillAllSharesRoundTrips(t *testing.T) {
	for name, testCase := range map[string]struct {
		counterCount       int
		hasBatching        bool
		expectedBatchSizes []int // sorted
	}{
		"one counter":      {1, true, []int{1}},
		"few counters":     {maxInFlight, true, []int{1, 1, 1, 1}},
		"one batch":        {50, true, []int{50}},
		"two chunks":       {600, true, []int{88, 128, 128, 128, 128}},
		"without batching": {10, false, slices.Repeat([]int{1}, 10)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newBatchStore(t)
				s.hasBatching = testCase.hasBatching
				demands := s.newDemands(t, testCase.counterCount, 1)
				require.NoError(t, s.sequence.FillAll(t.Context(), demands))
				for i, demand := range demands {
					require.Equal(t, []int64{1000*int64(i) + 1, 1000*int64(i) + 2}, demand.Keys)
				}
				require.Equal(t, testCase.expectedBatchSizes, slices.Sorted(slices.Values(s.batchSizes)))
				require.LessOrEqual(t, s.maxInFlightCount, maxInFlight)
			})
		})
	}
}

func TestFillAllSendsNoRequestForCachedKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBatchStore(t)
		demands := s.newDemands(t, 10, 100)
		require.NoError(t, s.sequence.FillAll(t.Context(), demands))
		require.NoError(t, s.sequence.FillAll(t.Context(), demands))
		require.Equal(t, []int64{9003, 9004}, demands[9].Keys)
		require.Equal(t, []int{10}, s.batchSizes)
	})
}

func TestFillAllReturnsTheErrorOfOneCounter(t *testing.T) {
	for expected, fail := range map[string]func(*backend.Result){
		"down":                func(result *backend.Result) { result.Err = errDown },
		"panic: in the store": func(*backend.Result) { panic("in the store") },
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newBatchStore(t)
			s.hook = func(index int, result *backend.Result) {
				if index == 7 {
					fail(result)
				}
			}
			demands := s.newDemands(t, 10, 1)
			err := s.sequence.FillAll(t.Context(), demands)
			require.ErrorIs(t, err, strategies.ErrUnavailable)
			require.ErrorContains(t, err, expected)
			require.NoError(t, s.sequence.FillAll(t.Context(), demands[:7]))
		})
	}
}

func TestQueueReportsAResultThatArrivesAfterTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBatchStore(t)
		s.delay = s.sequence.runtime.Timeout + time.Second
		s.hook = func(_ int, result *backend.Result) { result.Block.Jumped = true }
		require.ErrorIs(t, s.sequence.FillAll(t.Context(), s.newDemands(t, 10, 1)), context.DeadlineExceeded)
		time.Sleep(2 * time.Second)
		require.EqualValues(t, 10, s.sequence.Stats().Jumps)
	})
}

func TestCloseFailsQueuedRequestsWithoutCancellingThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBatchStore(t)
		var callers sync.WaitGroup
		for _, demand := range s.newDemands(t, 2*maxInFlight, 1) {
			callers.Go(func() { assert.ErrorIs(t, demand.Allocator.Fill(t.Context(), demand.Keys), strategies.ErrClosed) })
		}
		synctest.Wait()
		callers.Go(func() { closeSequence(s.sequence) })
		time.Sleep(closeTimeout / 2)
		require.Error(t, s.sequence.runtime.ctx.Err(), "Close must not need closeTimeout")
		callers.Wait()
		require.Len(t, s.batchSizes, maxInFlight)
	})
}

func TestConcurrentFillAllGivesDistinctKeys(t *testing.T) {
	const counterCount = 30
	for _, seed := range listSeeds(t, 5) {
		synctest.Test(t, func(t *testing.T) {
			s := newBatchStore(t)
			var mu sync.Mutex
			var issuedKeys [counterCount][]int64
			var callers sync.WaitGroup
			for caller := range uint64(8) {
				random := rand.New(rand.NewPCG(seed, caller))
				callers.Go(func() {
					for range 20 {
						demands := s.newDemands(t, 1+random.IntN(counterCount), 1+4*random.Int64N(2))
						ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(10))*time.Millisecond)
						err := s.sequence.FillAll(ctx, demands)
						cancel()
						if err != nil {
							assert.ErrorIs(t, err, context.DeadlineExceeded, "seed %d", seed)
							continue
						}
						mu.Lock()
						for i, demand := range demands {
							issuedKeys[i] = append(issuedKeys[i], demand.Keys...)
						}
						mu.Unlock()
					}
				})
			}
			callers.Wait()
			require.NotEmpty(t, issuedKeys[0], "seed %d", seed)
			for _, keys := range issuedKeys {
				require.Len(t, slices.Compact(slices.Sorted(slices.Values(keys))), len(keys), "seed %d", seed)
				require.NotContains(t, keys, int64(0), "seed %d", seed)
			}
		})
	}
}
