"""Gives free LocalStack the two services that it lacks, from the moto that it installs."""

from typing import Any

from localstack.services.plugins import Service, aws_provider


def served_by_moto(service_name: str) -> Any:
    # LocalStack imports plugins early, and these are slow to load.
    from localstack.aws import skeleton, spec
    from localstack.services import moto

    def forward(context: Any, _request: Any) -> Any:
        return moto.dispatch_to_moto(context)

    service = spec.load_service(service_name)
    handlers = dict.fromkeys(service.operation_names, forward)
    return Service(name=service_name, skeleton=skeleton.Skeleton(service, handlers))


autoscaling = aws_provider(api="autoscaling")(lambda: served_by_moto("autoscaling"))
eks = aws_provider(api="eks")(lambda: served_by_moto("eks"))
