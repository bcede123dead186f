package otelidgen

import (
	"context"

	"go.opentelemetry.io/otel/metric"

	"github.com/gorm-idgen/idgen"
)

// observe reads the plugin's Stats at each collection.
func observe(meter metric.Meter, plugin *idgen.Plugin) {
	var all []metric.Observable
	add := func(instrument metric.Int64Observable, err error) metric.Int64Observable {
		report(err)
		all = append(all, instrument)
		return instrument
	}
	gauge := func(name, unit, description string) metric.Int64Observable {
		return add(meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	counter := func(name, unit, description string) metric.Int64Observable {
		return add(meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	var (
		cached       = gauge("idgen.cached", "{key}", "Keys that are reserved and not yet handed out.")
		room         = gauge("idgen.room", "{key}", "Keys left until the end of the narrowest field.")
		reservations = counter("idgen.reservations", "{request}", "Requests to the store that gave keys.")
		failures     = counter("idgen.errors", "{request}", "Failed requests, also those that no caller noticed.")
		waits        = counter("idgen.waits", "{call}", "Calls that had to wait for the store.")
		jumps        = counter("idgen.jumps", "{jump}", "Skips ahead after a possible loss.")
	)
	_, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, s := range plugin.Stats() {
			sequence := metric.WithAttributes(sequenceKey.String(s.Sequence))
			o.ObserveInt64(cached, s.Cached, sequence)
			o.ObserveInt64(room, s.Room, sequence)
			o.ObserveInt64(reservations, s.Reservations, sequence)
			o.ObserveInt64(failures, s.Errors, sequence)
			o.ObserveInt64(waits, s.Waits, sequence)
			o.ObserveInt64(jumps, s.Jumps, sequence)
		}
		return nil
	}, all...)
	report(err)
}
