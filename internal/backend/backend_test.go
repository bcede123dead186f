package backend

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/strategies"
)

func TestCounterKeyStoredName(t *testing.T) {
	longestScope := strings.Repeat("x", maxNameLength-len("a,scope="))
	for expected, key := range map[string]CounterKey{
		"a":                        {Prefix: "a"},
		"a,period=2027-01":         {Prefix: "a", Period: "2027-01"},
		"a,period=2027-01,scope=7": {Prefix: "a", Period: "2027-01", Scope: "7", HasScope: true},
		"a,scope=":                 {Prefix: "a", HasScope: true},
		"a,scope=b+c%2C%23":        {Prefix: "a", Scope: "b c,#", HasScope: true},
		"a,scope=" + longestScope:  {Prefix: "a", Scope: longestScope, HasScope: true},
		"a,scope=#f323e6db01bbf73b4e0f897837a8aa69": {Prefix: "a", Scope: longestScope + "x", HasScope: true},
	} {
		require.Equal(t, expected, key.String())
	}
}

func TestGetReturnsAnEmptyBackendForACustomSource(t *testing.T) {
	builtIn := &Backend{}
	require.Same(t, builtIn, Get(strategies.Source{Backend: builtIn}))
	require.Equal(t, &Backend{}, Get(strategies.Source{}))
}

func TestIsScanRequiredUnwraps(t *testing.T) {
	require.True(t, IsScanRequired(fmt.Errorf("primary 1: %w", strategies.ScanRequiredError{})))
	require.False(t, IsScanRequired(strategies.ErrUnavailable))
	require.False(t, IsScanRequired(nil))
}

func TestAddReportKeepsTheKeysAndBothWarnings(t *testing.T) {
	firstErr, secondErr := errors.New("first"), errors.New("second")
	block := AddReport(strategies.Block{First: 3, Count: 2, Warning: firstErr}, strategies.Block{First: 9, Jumped: true, Warning: secondErr})
	require.Equal(t, strategies.Block{First: 3, Count: 2, Jumped: true, Warning: errors.Join(firstErr, secondErr)}, block)
	require.Zero(t, AddReport(strategies.Block{}, strategies.Block{}))
}

func TestSleepEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	require.NoError(t, Sleep(ctx, time.Nanosecond))
	cancel()
	require.ErrorIs(t, Sleep(ctx, time.Hour), context.Canceled)
}
