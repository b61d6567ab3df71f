<View>
  <RectangleLabels name="label" toName="image" canRotate="false" strokeWidth="2">
    <Label value="RBC" hotkey="1" background="#4269d0"/>
    <Label value="WBC" hotkey="2" background="#efb118"/>
    <Label value="Platelets" hotkey="3" background="#ff725c"/>
  </RectangleLabels>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
</View>
