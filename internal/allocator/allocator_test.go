package allocator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
)

var errDown = errors.New("down")

// A store is a counter in memory that takes a round trip to answer.
type store struct {
	mu            sync.Mutex
	highWaterMark int64
	down          bool
	maxBlockSize  int64 // keys in one block, if not zero
	stride        int64
	delay         time.Duration
	requests      []int64
}

func (s *store) reserve(ctx context.Context, req strategies.Request) (strategies.Block, error) {
	s.mu.Lock()
	s.requests = append(s.requests, req.Count)
	if s.maxBlockSize > 0 {
		req.Count = min(req.Count, s.maxBlockSize)
	}
	block, down, delay := strategies.Block{First: max(s.highWaterMark, req.Floor) + 1, Count: req.Count, Stride: s.stride}, s.down, s.delay
	s.highWaterMark = block.Last()
	s.mu.Unlock()
	if err := backend.Sleep(ctx, delay); err != nil || down {
		return strategies.Block{}, errors.Join(err, errDown)
	}
	return block, nil
}

func (s *store) setDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
}

func (s *store) setDelay(delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delay = delay
}

func newSequence(t *testing.T, source strategies.Source, scanner Scanner) *Sequence {
	rt := NewRuntime(Settings{Timeout: 5 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	sequence := rt.NewSequence("test", source, scanner)
	t.Cleanup(func() { closeSequence(sequence) })
	return sequence
}

func closeSequence(sequence *Sequence) {
	if !sequence.runtime.IsClosed() {
		sequence.runtime.Close(func() []*Sequence { return []*Sequence{sequence} })
	}
}

// listSeeds returns the seeds below count, and the additional one of testenv.Seeds.
func listSeeds(t *testing.T, count int) []uint64 {
	seeds := make([]uint64, count)
	for i := range seeds {
		seeds[i] = uint64(i)
	}
	return testenv.Seeds(t, seeds...)
}

func openAllocator(t *testing.T, s *store, step, maxKey int64) *Allocator {
	return newSequence(t, strategies.Source{Reserve: s.reserve, Step: 1000}, nil).Base.GetAllocator(Spec{Step: step}, maxKey)
}

func takeKeys(ctx context.Context, a *Allocator, n int64) (keys []int64, _ error) {
	blocks, err := a.take(ctx, n, nil)
	for _, b := range blocks {
		for i := range b.Count {
			keys = append(keys, b.First+i*b.Stride)
		}
	}
	return keys, err
}

// generateLoad takes keys at a steady rate.
func generateLoad(t *testing.T, a *Allocator, perSecond int64, d time.Duration) {
	tick := max(time.Second/time.Duration(perSecond), 10*time.Millisecond)
	for range d / tick {
		_, err := a.take(t.Context(), perSecond*int64(tick)/int64(time.Second), nil)
		require.NoError(t, err)
		time.Sleep(tick)
	}
}

func TestOrderedCallersShareTheNextRequestOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{delay: time.Second}
		a := openAllocator(t, s, 1, math.MaxInt64)
		var callers sync.WaitGroup
		for i := range 10 {
			callers.Go(func() {
				keys, err := takeKeys(context.Background(), a, 2)
				assert.NoError(t, err)
				assert.Equal(t, []int64{int64(2*i + 1), int64(2*i + 2)}, keys)
			})
			synctest.Wait()
		}
		callers.Wait()
		require.Equal(t, []int64{2, 18}, s.requests)
	})
}

func TestTimeoutErrorReportsThePartialKeyCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := takeKeys(t.Context(), openAllocator(t, &store{maxBlockSize: 10, delay: 2 * time.Second}, 1, math.MaxInt64), 100)
		require.ErrorIs(t, err, strategies.ErrUnavailable)
		require.ErrorContains(t, err, "got only 20 of 100 keys in time")
	})
}

// descheduledContext delays its caller between joining the queue and waiting.
type descheduledContext struct{ context.Context }

func (c descheduledContext) Deadline() (time.Time, bool) {
	time.Sleep(time.Millisecond)
	return c.Context.Deadline()
}

func TestCancelledCallerCostsNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := takeKeys(descheduledContext{ctx}, openAllocator(t, s, 1, math.MaxInt64), 1)
		require.ErrorIs(t, err, context.Canceled)
		synctest.Wait()
		require.Empty(t, s.requests)
	})
}

func TestOrderedCallerNeverInheritsOlderKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{delay: time.Second}
		a := openAllocator(t, s, 1, math.MaxInt64)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := takeKeys(ctx, a, 5)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		keys, err := takeKeys(t.Context(), a, 1) // joins while the abandoned request is in flight
		require.NoError(t, err)
		require.Equal(t, []int64{6}, keys)
	})
}

func TestCacheOutlastsAnOutageAtAnySteadyRate(t *testing.T) {
	for _, c := range []struct {
		warmUp, outage time.Duration
		maxRate        int64
	}{{5 * time.Second, 10 * time.Second, 1_000_000}, {3 * time.Minute, time.Minute, 200_000}} {
		for _, rate := range []int64{1, 10, 50, 100, 300, 1000, 5000, 14000, 70000, c.maxRate} {
			t.Run(fmt.Sprint(c.outage, " at ", rate), func(t *testing.T) {
				for extra := range 5 {
					synctest.Test(t, func(t *testing.T) {
						s := &store{delay: 5 * time.Millisecond, maxBlockSize: int64(extra%2) << 16}
						a := openAllocator(t, s, 0, math.MaxInt64)
						generateLoad(t, a, rate, c.warmUp+time.Duration(extra)*7*time.Second)
						s.setDown(true)
						generateLoad(t, a, rate, c.outage)
					})
				}
			})
		}
	}
}

func TestBlocksFollowDemand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{}
		a := openAllocator(t, s, 0, math.MaxInt64)
		generateLoad(t, a, 1, time.Minute)
		require.Equal(t, []int64{1000}, s.requests)
		generateLoad(t, a, 10000, time.Minute)
		require.InEpsilon(t, 1_200_000, s.requests[len(s.requests)-1], 0.1, "two minutes' worth")
		generateLoad(t, a, 5_000_000, 10*time.Second)
		require.EqualValues(t, MaxStep, slices.Max(s.requests))
	})
	synctest.Test(t, func(t *testing.T) {
		s := &store{}
		generateLoad(t, openAllocator(t, s, 0, math.MaxInt32), 100_000, 10*time.Second)
		require.EqualValues(t, maxNarrowBlockSize, slices.Max(s.requests))
	})
}

func TestRetriesBackOffAndServiceResumes(t *testing.T) {
	for _, step := range []int64{1, 1000} {
		synctest.Test(t, func(t *testing.T) {
			s := &store{down: true, delay: time.Millisecond}
			a := openAllocator(t, s, step, math.MaxInt64)
			for end := time.Now().Add(time.Minute); time.Now().Before(end); {
				_, err := takeKeys(context.Background(), a, 1)
				require.ErrorIs(t, err, strategies.ErrUnavailable)
				require.ErrorIs(t, err, errDown)
			}
			require.Less(t, len(s.requests), 80)

			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			_, err := takeKeys(ctx, a, 1)
			require.ErrorIs(t, err, errDown, "a caller that cannot wait for the next attempt gets the last cause")
			require.ErrorIs(t, err, context.DeadlineExceeded)

			s.setDown(false)
			_, err = takeKeys(context.Background(), a, 1)
			require.NoError(t, err)
		})
	}
}

func TestFailedRefillIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		s := &store{}
		a := openAllocator(t, s, 0, math.MaxInt64)
		a.counter.sequence.runtime.Logger = slog.New(slog.NewTextHandler(&log, nil))
		generateLoad(t, a, 1, time.Second)
		s.setDown(true)
		generateLoad(t, a, 100, 5*time.Second)
		synctest.Wait()
		require.Contains(t, log.String(), `cannot reserve ahead" error="test: store unavailable: down"`)
		require.Positive(t, a.counter.sequence.Stats().Errors)
	})
}

func TestWaitEndsAtTheDeadlineOrTheDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := openAllocator(t, &store{delay: time.Hour}, 1, math.MaxInt64)
		measureWait := func(ctx context.Context) time.Duration {
			start := time.Now()
			_, err := takeKeys(ctx, a, 1)
			require.ErrorIs(t, err, strategies.ErrUnavailable)
			return time.Since(start) // on the test's own clock
		}
		require.Equal(t, 5*time.Second, measureWait(context.Background()))
		a = openAllocator(t, &store{delay: time.Hour}, 1, math.MaxInt64)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.Equal(t, time.Second, measureWait(ctx))
	})
}

func TestBlockAtOrBelowEarlierOnesIsRefused(t *testing.T) {
	a := newSequence(t, strategies.Source{Reserve: func(context.Context, strategies.Request) (strategies.Block, error) {
		return strategies.Block{First: 7, Count: 1}, nil
	}}, nil).Base.GetAllocator(Spec{Step: 1}, math.MaxInt64)
	_, err := takeKeys(t.Context(), a, 1)
	require.NoError(t, err)
	_, err = takeKeys(t.Context(), a, 1)
	require.ErrorContains(t, err, "asked for keys above 7")
}

func TestFillShardsSendsOneRequestAndWastesLessThanOneCycle(t *testing.T) {
	for _, seed := range listSeeds(t, 200) {
		random := rand.New(rand.NewPCG(seed, 0))
		shards := []int64{1, 2, 10, 16, 1024}[random.IntN(5)]
		s := &store{highWaterMark: random.Int64N(5000), stride: []int64{0, 1, 3, 7}[random.IntN(4)]}
		keys := make([]int64, 1+random.IntN(50))
		for i := range keys {
			keys[i] = random.Int64N(shards)
		}
		remainders := slices.Clone(keys)
		require.NoError(t, openAllocator(t, s, 1, math.MaxInt64).FillShards(t.Context(), shards, keys))
		for i, key := range keys {
			require.Equal(t, remainders[i], key%shards, "seed %d", seed)
		}
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(keys))), len(keys), "seed %d", seed)
		require.Len(t, s.requests, 1, "seed %d", seed)
		if s.stride > 0 {
			require.Less(t, s.highWaterMark-slices.Max(keys), shards*s.stride, "seed %d", seed)
		}
	}
}

func TestRandomCallersGetDistinctKeysAboveTheFloor(t *testing.T) {
	for _, seed := range listSeeds(t, 20) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := &store{maxBlockSize: random.Int64N(300), stride: 1 + random.Int64N(2)*2}
		a := openAllocator(t, s, 1+random.Int64N(2)*99, math.MaxInt64)
		issuedKeys := make([][]int64, 8)
		var callers sync.WaitGroup
		for c := range issuedKeys {
			random := rand.New(rand.NewPCG(seed, uint64(c)+1))
			callers.Go(func() {
				var floor int64
				for range 200 {
					keys, err := []int64{random.Int64N(8)}, error(nil)
					switch remainder := keys[0]; random.IntN(10) {
					case 0:
						floor += random.Int64N(20000)
						a.Limit(floor, math.MaxInt64)
						continue
					case 1:
						err = a.FillShards(t.Context(), 8, keys)
						assert.Equal(t, remainder, keys[0]%8)
					case 2, 3:
						keys, err = takeKeys(t.Context(), a, 1+random.Int64N(500))
					default:
						var ok bool
						if keys[0], ok = a.TakeCached(); !ok {
							keys, err = takeKeys(context.Background(), a, 1)
						}
					}
					assert.NoError(t, err)
					assert.Greater(t, keys[0], floor)
					issuedKeys[c] = append(issuedKeys[c], keys...)
				}
				assert.True(t, slices.IsSorted(issuedKeys[c]))
			})
		}
		callers.Wait()
		all := slices.Sorted(slices.Values(slices.Concat(issuedKeys...)))
		require.Zero(t, len(all)-len(slices.Compact(all)), "seed %d", seed)
	}
}

func TestOpenCircuitFailsCallersUntilAProbeSucceeds(t *testing.T) {
	for _, step := range []int64{1, 1000} {
		synctest.Test(t, func(t *testing.T) {
			s := &store{delay: time.Hour}
			a := openAllocator(t, s, step, math.MaxInt64)
			_, err := takeKeys(t.Context(), a, 1)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			for range 20 {
				start := time.Now()
				_, err = takeKeys(t.Context(), a, 1)
				require.ErrorIs(t, err, strategies.ErrUnavailable)
				require.Zero(t, time.Since(start), "on the test's own clock")
				time.Sleep(700 * time.Millisecond)
			}
			s.setDelay(0)
			time.Sleep(7 * time.Second) // with no caller
			_, err = takeKeys(t.Context(), a, 1)
			require.NoError(t, err)
		})
	}
}

func TestAllocatorRecoversFromPanics(t *testing.T) {
	for _, step := range []int64{1, 1000} {
		synctest.Test(t, func(t *testing.T) {
			s, panics := &store{}, 2
			a := openAllocator(t, s, step, math.MaxInt64)
			a.counter.sequence.runtime.OnReserve = func(strategies.Reservation) { panic("in the hook") }
			a.counter.source.Reserve = func(ctx context.Context, req strategies.Request) (Block, error) {
				if panics--; panics >= 0 {
					panic("in the store")
				}
				return s.reserve(ctx, req)
			}
			_, err := takeKeys(context.Background(), a, 1)
			require.ErrorContains(t, err, "panic: in the store")
			keys, err := takeKeys(t.Context(), a, 2)
			require.NoError(t, err)
			require.Equal(t, []int64{1, 2}, keys)
		})
	}
}

func TestLocalKeysKeepToTheLimits(t *testing.T) {
	s := &store{highWaterMark: 1000}
	a := openAllocator(t, s, 1, math.MaxInt8)
	var next int64
	a.counter.source.Local = func(n int64) (Block, bool) {
		next += n
		return Block{First: next - n + 1, Count: n}, false
	}
	a.Limit(120, math.MaxInt64)
	next = 118
	keys, err := takeKeys(t.Context(), a, 7)
	require.NoError(t, err)
	require.Equal(t, []int64{121, 122, 123, 124, 125, 126, 127}, keys)
	_, err = takeKeys(t.Context(), a, 1)
	require.ErrorIs(t, err, strategies.ErrExhausted)
}

func TestCloseOffersAdjacentBlocksAsOneAndNothingBelowAFloor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var released []Block
		sequence := newSequence(t, strategies.Source{Reserve: (&store{delay: time.Millisecond}).reserve, Release: func(_ context.Context, b Block) error {
			released = append(released, b)
			return nil
		}}, nil)
		_, err := takeKeys(t.Context(), sequence.Base.GetAllocator(Spec{Step: 10}, 5000), 4) // which starts a refill
		require.NoError(t, err)
		synctest.Wait()
		sequence.Base.GetAllocator(Spec{Step: 1, Start: 7}, 5000)
		closeSequence(sequence)
		require.Equal(t, []Block{{First: 7, Count: 14, Stride: 1}}, released)
	})
}

func TestStoreLimitsTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{maxBlockSize: 20}
		a := openAllocator(t, s, 0, math.MaxInt64)
		a.counter.source.Reserve = func(ctx context.Context, req strategies.Request) (Block, error) {
			block, err := s.reserve(ctx, req)
			block.CacheLimit = 20
			return block, err
		}
		generateLoad(t, a, 1000, 10*time.Second)
		require.Less(t, a.counter.sequence.Stats().Cached, int64(40))
	})
}
