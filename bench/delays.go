package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

// delayed opens a variant behind proxies, and returns the function that sets their delay.
func (s stores) delayed(v variant) (*idgen.Plugin, func(time.Duration)) {
	toRedis, toSQL := testenv.StartProxy(&t, s.redis.Addr), testenv.StartProxy(&t, s.sql.Addr)
	return s.open(v, toRedis.Addr, toSQL.Addr), func(d time.Duration) {
		toRedis.Delay(d)
		toSQL.Delay(d)
	}
}

// delays prints the time for a key, over all callers, with 0, 1 and 5 ms added to each round trip.
func (s stores) delays() {
	header("Tag", "`Next`, one caller", "`Next`, 64 callers", "`Create` of 100, one caller", "`Create` of 100, 64 callers")
	for _, v := range variants {
		if v.isLayout() || !selected.MatchString(v.label) {
			continue
		}
		ids, delay := s.delayed(v)
		db := s.database(ids, s.largeStatements(), &order{})
		cells := []string{"`" + v.label + "`"}
		for i, work := range []side{next(ctx, must(ids.Sequence("bench"))), create[order](db, 100, nil)} {
			for _, callers := range []int{1, 64} {
				var costs []string
				for _, d := range []time.Duration{0, time.Millisecond, 5 * time.Millisecond} {
					delay(d)
					costs = append(costs, duration(pace{7, 60 * time.Millisecond}.cost(together(callers, work))/float64(callers*(1+99*i))))
				}
				cells = append(cells, strings.Join(costs, " / "))
			}
		}
		line(cells...)
		check(errors.Join(ids.Close(), testenv.Pool(&t, db).Close()))
	}
}

// latency times each call of Next at a steady million a second, with 5 ms to the store.
func (s stores) latency() {
	const warmUp, measured = 3, 20 // seconds
	header("Tag", "Median", "p99.99", "Slowest", "Reservations", "Calls that waited")
	for _, v := range variants {
		if v.step == 1 && v.store != "snowflake" || v.isLayout() || !selected.MatchString(v.label) {
			continue
		}
		ids, delay := s.delayed(v)
		delay(5 * time.Millisecond)
		seq := must(ids.Sequence("bench"))
		times := make([]time.Duration, (warmUp+measured)*1_000_000)
		var before idgen.Stats
		start := time.Now()
		for i := range times {
			if i == warmUp*1_000_000 {
				before = ids.Stats()[0]
			}
			if i%1000 == 0 {
				time.Sleep(time.Until(start.Add(time.Duration(i) * time.Microsecond)))
			}
			call := time.Since(start)
			must(seq.Next(ctx))
			times[i] = time.Since(start) - call
		}
		after := ids.Stats()[0]
		times = times[warmUp*1_000_000:]
		slices.Sort(times)
		at := func(share float64) string { return duration(float64(times[int(share*float64(len(times)-1))])) }
		line("`"+v.label+"`", at(0.5), at(0.9999), at(1), fmt.Sprint(after.Reservations-before.Reservations), fmt.Sprint(after.Waits-before.Waits))
		check(ids.Close())
	}
}
