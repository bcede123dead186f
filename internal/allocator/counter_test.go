package allocator

import (
	"context"
	"math"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/strategies"
)

type fakeScanner struct {
	completed *strategies.Scan
	calls     []bool // the afterLoss argument of each call of Scan
}

func (s *fakeScanner) GetCompletedScan() *strategies.Scan { return s.completed }

func (s *fakeScanner) Scan(_ context.Context, afterLoss bool) strategies.Scan {
	s.calls = append(s.calls, afterLoss)
	return strategies.Scan{MaxKey: 100 * int64(len(s.calls)), AfterLoss: afterLoss}
}

// newScanningSource returns a source that requires a scan for each element of afterLoss, and continues above the last.
func newScanningSource(afterLoss ...bool) strategies.Source {
	return strategies.Source{Reserve: func(_ context.Context, req strategies.Request) (Block, error) {
		for _, isAfterLoss := range afterLoss {
			if _, err := req.RequireScan(isAfterLoss); err != nil {
				return Block{}, err
			}
		}
		return Block{First: req.Scan.MaxKey + 1, Count: req.Count}, nil
	}}
}

func TestScanRequiredErrorRepeatsTheRequestWithAScan(t *testing.T) {
	for name, testCase := range map[string]struct {
		completed               *strategies.Scan
		required, expectedCalls []bool
		expectedKey             int64
	}{
		"new counter":                 {nil, []bool{false}, []bool{false}, 101},
		"completed scan is reused":    {&strategies.Scan{MaxKey: 7}, []bool{false}, nil, 8},
		"loss needs a new scan":       {&strategies.Scan{MaxKey: 7}, []bool{true}, []bool{true}, 101},
		"loss after the initial scan": {nil, []bool{false, true}, []bool{false, true}, 201},
	} {
		t.Run(name, func(t *testing.T) {
			scanner := &fakeScanner{completed: testCase.completed}
			sequence := newSequence(t, newScanningSource(testCase.required...), scanner)
			requireNextKey(t, sequence.Base.GetAllocator(Spec{}, math.MaxInt64), testCase.expectedKey)
			require.Equal(t, testCase.expectedCalls, scanner.calls)
			require.EqualValues(t, 1, sequence.Stats().Reservations)
			require.Zero(t, sequence.Stats().Errors)
		})
	}
}

func TestCounterWithoutAScannerAnswersWithAnEmptyScan(t *testing.T) {
	requireNextKey(t, newSequence(t, newScanningSource(false, true), nil).Base.GetAllocator(Spec{}, math.MaxInt64), 1)
}

func TestRepeatedScanRequiredErrorFailsTheCall(t *testing.T) {
	source := strategies.Source{Reserve: func(context.Context, strategies.Request) (Block, error) {
		return Block{}, strategies.ScanRequiredError{AfterLoss: true}
	}}
	scanner := &fakeScanner{}
	_, err := takeKeys(t.Context(), newSequence(t, source, scanner).Base.GetAllocator(Spec{}, math.MaxInt64), 1)
	require.ErrorIs(t, err, strategies.ErrUnavailable)
	require.Len(t, scanner.calls, 2, "one for the request and one for its retry")
}

func TestEveryResultReportsEventsAndOnlySuccessSetsTheCacheLimit(t *testing.T) {
	for name, firstErr := range map[string]error{"scan required": strategies.ScanRequiredError{}, "failure": errDown} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var requestedCounts []int64
				sequence := newSequence(t, strategies.Source{Reserve: func(_ context.Context, req strategies.Request) (Block, error) {
					requestedCounts = append(requestedCounts, req.Count)
					if len(requestedCounts) == 1 {
						return Block{Jumped: true, Warning: errDown, CacheLimit: 5}, firstErr
					}
					return Block{First: req.Floor + 1, Count: 10, Jumped: true, Warning: errDown, CacheLimit: 20}, nil
				}}, nil)
				requireNextKey(t, sequence.Base.GetAllocator(Spec{Step: 100}, math.MaxInt64), 1)
				synctest.Wait() // for the refill
				require.Equal(t, []int64{100, 100, 20}, requestedCounts)
				require.EqualValues(t, 3, sequence.Stats().Jumps)
				require.EqualValues(t, map[string]int{"scan required": 3, "failure": 4}[name], sequence.Stats().Errors)
			})
		})
	}
}
