package allocator

import (
	"context"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/strategies"
)

func requireNextKey(t *testing.T, a *Allocator, expected int64) {
	t.Helper()
	keys, err := takeKeys(t.Context(), a, 1)
	require.NoError(t, err)
	require.Equal(t, []int64{expected}, keys)
}

func TestRaiseLowerBoundAppliesToExistingAndLaterAllocators(t *testing.T) {
	for _, step := range []int64{1, 1000} {
		synctest.Test(t, func(t *testing.T) {
			a := openAllocator(t, &store{}, step, math.MaxInt64)
			requireNextKey(t, a, 1)
			a.counter.RaiseLowerBound(50)
			a.counter.RaiseLowerBound(20)
			requireNextKey(t, a, 51)
			synctest.Wait()
			a.counter.RaiseLowerBound(5000)
			requireNextKey(t, a.counter.GetAllocator(Spec{Field: "Later", Step: 1}, math.MaxInt64), 5001)
			requireNextKey(t, a, 5002)
		})
	}
}

func TestRaiseLowerBoundClipsARefillInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := openAllocator(t, &store{delay: time.Second}, 1000, math.MaxInt64)
		a.coalescer.triggerRefill()
		synctest.Wait()
		a.counter.RaiseLowerBound(50)
		requireNextKey(t, a, 51)
	})
}

// A call that finds the bound already raised returns early, so the cache must be clipped by then.
func TestConcurrentRaisesToTheSameBoundAllTakeEffect(t *testing.T) {
	a := openAllocator(t, &store{}, MaxStep, math.MaxInt64)
	requireNextKey(t, a, 1)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for floor := int64(100); floor < 2_000_000; floor += 100 {
				a.counter.RaiseLowerBound(floor)
				if key, isCached := a.TakeCached(); isCached && !assert.Greater(t, key, floor) {
					return
				}
			}
		})
	}
	callers.Wait()
}

func TestExcludeKeysClipsOnlyACacheThatHoldsOne(t *testing.T) {
	for name, testCase := range map[string]struct {
		step, stride int64
		excluded     []int64
		expected     int64
	}{
		"cached":           {1000, 1, []int64{9, 5}, 10},
		"above the cache":  {1000, 1, []int64{5000}, 2},
		"cached and above": {1000, 1, []int64{5, 5000}, 6},
		"already issued":   {1000, 1, []int64{1}, 2},
		"another residue":  {1000, 3, []int64{8}, 4},
		"no cache":         {1, 1, []int64{5000}, 5001},
	} {
		t.Run(name, func(t *testing.T) {
			a := openAllocator(t, &store{stride: testCase.stride}, testCase.step, math.MaxInt64)
			requireNextKey(t, a, 1)
			a.counter.ExcludeKeys(testCase.excluded)
			requireNextKey(t, a, testCase.expected)
		})
	}
}

func TestRefillStartsAboveExcludedKeys(t *testing.T) {
	a := openAllocator(t, &store{}, 1000, math.MaxInt64)
	a.counter.ExcludeKeys([]int64{5000, 7})
	requireNextKey(t, a, 5001)
}

func TestExcludeKeysClipsARefillInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := openAllocator(t, &store{delay: time.Second}, 1000, math.MaxInt64)
		a.coalescer.triggerRefill()
		synctest.Wait()
		a.counter.ExcludeKeys([]int64{5})
		a.counter.ExcludeKeys([]int64{3, 5000})
		requireNextKey(t, a, 6)
	})
}

func TestCircuitClosesWhileTheCacheIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{}
		a := openAllocator(t, s, 1000, math.MaxInt64)
		requireNextKey(t, a, 1)
		s.setDelay(time.Hour)
		_, err := takeKeys(t.Context(), a, 5000)
		require.ErrorIs(t, err, strategies.ErrUnavailable)
		s.setDelay(0)
		time.Sleep(10 * time.Second)
		_, err = takeKeys(t.Context(), a, 5000)
		require.NoError(t, err)
	})
}

func TestExhaustedAllocatorStopsProbingAnOpenCircuit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := openAllocator(t, &store{delay: time.Hour}, 1, 100)
		_, err := takeKeys(context.Background(), a, 1)
		require.ErrorIs(t, err, strategies.ErrUnavailable)
		a.counter.RaiseLowerBound(100)
		time.Sleep(10 * time.Second) // never returns if the worker spins
		a.coalescer.mu.Lock()
		defer a.coalescer.mu.Unlock()
		require.False(t, a.coalescer.hasWorker)
	})
}
