package main

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// A side prepares n operations and returns the function that performs them. Only that is timed.
type side func(n int) func()

// A pace says how long to measure.
type pace struct {
	rounds int
	round  time.Duration
}

var (
	careful = pace{61, 20 * time.Millisecond}
	quick   = pace{9, 15 * time.Millisecond}
)

func (s side) time(n int) time.Duration {
	run := s(n)
	start := time.Now()
	run()
	return time.Since(start)
}

// calibrate warms the side up, and returns the number of operations that fill a round.
func (s side) calibrate(round time.Duration) int {
	s.time(1)
	n := 1
	for round > 0 && s.time(n) < round*3/4 {
		n += n/2 + 1
	}
	return n
}

// compare runs the sides in turn. It returns the median of our rate over theirs, and each side's
// median nanoseconds for one operation. Single runs differ too much on a shared machine.
func (p pace) compare(ours, theirs side) (ratio, oursNs, theirsNs float64) {
	sides := [2]side{ours, theirs}
	counts := [2]int{ours.calibrate(p.round), theirs.calibrate(p.round)}
	var costs [2][]float64
	var ratios []float64
	for round := range p.rounds {
		for _, i := range []int{round % 2, 1 - round%2} {
			costs[i] = append(costs[i], float64(sides[i].time(counts[i]))/float64(counts[i]))
		}
		ratios = append(ratios, costs[1][round]/costs[0][round])
	}
	return median(ratios), median(costs[0]), median(costs[1])
}

// cost returns the median nanoseconds for one operation.
func (p pace) cost(s side) float64 {
	n := s.calibrate(p.round)
	costs := make([]float64, p.rounds)
	for i := range costs {
		costs[i] = float64(s.time(n)) / float64(n)
	}
	return median(costs)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// repeat is the side that calls op.
func repeat(op func()) side {
	return func(n int) func() {
		return func() {
			for range n {
				op()
			}
		}
	}
}

// together is the side on which one operation is one of s by each of several callers.
func together(callers int, s side) side {
	return func(n int) func() {
		runs := make([]func(), callers)
		for i := range runs {
			runs[i] = s(n)
		}
		return func() {
			var all sync.WaitGroup
			for _, run := range runs {
				all.Go(run)
			}
			all.Wait()
		}
	}
}

func duration(ns float64) string {
	switch {
	case ns >= 999.5e6:
		return fmt.Sprintf("%.3g s", ns/1e9)
	case ns >= 1e6:
		return fmt.Sprintf("%.3g ms", ns/1e6)
	case ns >= 999.5:
		return fmt.Sprintf("%.3g µs", ns/1e3)
	}
	return fmt.Sprintf("%.3g ns", ns)
}
