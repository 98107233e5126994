# The work pool's deployments. services/worker.py names and applies them at each start.
name: cxr
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $CXR_STUDY }}"

deployments:
  - name: "{{ $CXR_DEPLOYMENT }}"
    entrypoint: cxr.flows.retrain:retrain
    parameters: {study_folder: "{{ $CXR_STUDY }}", unattended: true}
    work_pool: {name: "{{ $CXR_DEPLOYMENT }}"}
    schedules:
      - cron: "{{ $CXR_CRON }}"
        timezone: "{{ $CXR_TIMEZONE }}"

  - name: "{{ $CXR_DEPLOYMENT }}"
    entrypoint: cxr.flows.review:review
    parameters: {study_folder: "{{ $CXR_STUDY }}"}
    work_pool: {name: "{{ $CXR_DEPLOYMENT }}"}

  - name: "{{ $CXR_DEPLOYMENT }}"
    entrypoint: cxr.flows.monitor:monitor
    parameters: {study_folder: "{{ $CXR_STUDY }}"}
    work_pool: {name: "{{ $CXR_DEPLOYMENT }}"}
