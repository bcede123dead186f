package redisid

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/strategies"
)

func TestJoinKeyRefusesSecondsOutsideItsBits(t *testing.T) {
	key, err := joinKey(3, clockBit+5)
	require.NoError(t, err)
	require.EqualValues(t, 3<<32+1<<31+5, key)
	_, err = joinKey(-1, 0)
	require.ErrorContains(t, err, "before the epoch")
	_, err = joinKey(lastSecond+1, 0)
	require.ErrorIs(t, err, strategies.ErrExhausted)
}

func TestOnlyABoundedCounterNeedsAScanAfterALoss(t *testing.T) {
	_, err := lostError{missing: true}.requireScan(strategies.Request{})
	require.NoError(t, err)
	_, err = lostError{bounded: true}.requireScan(strategies.Request{Scan: &strategies.Scan{}})
	require.Equal(t, strategies.ScanRequiredError{AfterLoss: true}, err)

	incomplete := strategies.Request{Scan: &strategies.Scan{MaxKey: 7, Err: errors.New("shard is down"), AfterLoss: true}}
	scan, err := lostError{bounded: true}.requireScan(incomplete)
	require.NoError(t, err)
	require.Equal(t, *incomplete.Scan, scan)
	_, err = lostError{bounded: true, missing: true}.requireScan(incomplete)
	require.ErrorContains(t, err, "must start above all tables")
}
