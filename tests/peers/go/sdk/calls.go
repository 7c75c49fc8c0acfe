package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	polaris "github.com/polarismesh/polaris-go"
	"github.com/polarismesh/polaris-go/pkg/model"
)

const host = "127.0.0.1"

type registration struct {
	Port     int
	TTL      *int
	Metadata map[string]string
	Token    string
}

func (p *peer) register(r *http.Request) (any, error) {
	var body registration
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return nil, err
	}
	var request polaris.InstanceRegisterRequest
	request.Namespace, request.Service = serviceOf(r.URL.Query())
	request.Host, request.Port, request.ServiceToken = host, body.Port, body.Token
	request.TTL, request.Metadata = body.TTL, body.Metadata
	return p.provider.RegisterInstance(&request)
}

func (p *peer) deregister(r *http.Request) (any, error) {
	var body registration
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return nil, err
	}
	var request polaris.InstanceDeRegisterRequest
	request.Namespace, request.Service = serviceOf(r.URL.Query())
	request.Host, request.Port, request.ServiceToken = host, body.Port, body.Token
	return nil, p.provider.Deregister(&request)
}

func pickRequest(query url.Values) *polaris.GetOneInstanceRequest {
	var request polaris.GetOneInstanceRequest
	request.Namespace, request.Service = serviceOf(query)
	request.SourceService = callerOf(query)
	request.LbPolicy = query.Get("lb")
	if query.Has("key") {
		request.HashKey = []byte(query.Get("key"))
	}
	return &request
}

func (p *peer) pick(r *http.Request) (any, error) {
	response, err := p.consumer.GetOneInstance(pickRequest(r.URL.Query()))
	if err != nil {
		return nil, err
	}
	return picked{instanceOf(response.GetInstance()), response.Revision}, nil
}

// timePicks repeats one pick in process for the duration `for`, and returns nanoseconds per pick.
func (p *peer) timePicks(r *http.Request) (any, error) {
	const batch = 1000
	duration, err := time.ParseDuration(r.URL.Query().Get("for"))
	if err != nil {
		return nil, err
	}
	request, picks, start := pickRequest(r.URL.Query()), 0, time.Now()
	for ; time.Since(start) < duration; picks += batch {
		for range batch {
			if _, err := p.consumer.GetOneInstance(request); err != nil {
				return nil, err
			}
		}
	}
	return float64(time.Since(start).Nanoseconds()) / float64(picks), nil
}

func (p *peer) instances(r *http.Request) (any, error) {
	query := r.URL.Query()
	var request polaris.GetInstancesRequest
	request.Namespace, request.Service = serviceOf(query)
	request.SourceService = callerOf(query)
	response, err := p.consumer.GetInstances(&request)
	if err != nil {
		return nil, err
	}
	return listOf(response), nil
}

type listener struct {
	updates chan *model.InstancesResponse
	gone    <-chan struct{}
}

func (l listener) OnInstancesUpdate(update *model.InstancesResponse) {
	select {
	case l.updates <- update:
	case <-l.gone:
	}
}

// watch streams all of a service's instances as server-sent events, at once and on each change.
func (p *peer) watch(w http.ResponseWriter, r *http.Request) {
	changes := listener{make(chan *model.InstancesResponse), r.Context().Done()}
	var request polaris.WatchAllInstancesRequest
	request.Namespace, request.Service = serviceOf(r.URL.Query())
	request.WatchMode, request.InstancesListener = model.WatchModeNotify, changes
	watch, err := p.consumer.WatchAllInstances(&request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer watch.CancelWatch()
	for update := watch.InstancesResponse(); ; {
		data, _ := json.Marshal(listOf(update)) // Plain fields always marshal.
		fmt.Fprintf(w, "data: %s\n\n", data)
		w.(http.Flusher).Flush()
		select {
		case update = <-changes.updates:
		case <-changes.gone:
			return
		}
	}
}

func (p *peer) quota(r *http.Request) (any, error) {
	query := r.URL.Query()
	namespace, service := serviceOf(query)
	request := polaris.NewQuotaRequest()
	request.SetNamespace(namespace)
	request.SetService(service)
	request.SetMethod(query.Get("method"))
	for _, argument := range argumentsOf(query) {
		request.AddArgument(argument)
	}
	future, err := p.limits.GetQuota(request)
	if err != nil {
		return nil, err
	}
	response := future.GetImmediately()
	return granted{response.Code == model.QuotaResultOk, response.WaitMs}, nil
}

// config reads a file, and from the first read on records what a change listener hears.
func (p *peer) config(r *http.Request) (any, error) {
	name := r.URL.Query().Get("file")
	parts := strings.SplitN(name, "/", 3)
	if len(parts) != 3 {
		return nil, errors.New("file must be NAMESPACE/GROUP/NAME")
	}
	file, err := p.configs.GetConfigFile(parts[0], parts[1], parts[2])
	if err != nil {
		return nil, err
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.changes[name] == nil {
		p.changes[name] = []string{}
		file.AddChangeListener(func(event model.ConfigFileChangeEvent) {
			p.mutex.Lock()
			defer p.mutex.Unlock()
			p.changes[name] = append(p.changes[name], event.NewValue)
		})
	}
	return map[string]any{"content": file.GetContent(), "changes": slices.Clone(p.changes[name])}, nil
}
